"""Which of a dataset's dimensions and variables are its cases, times and axes."""

import xarray as xr

from latentda.core.errors import require_known
from latentda.readers.names import ALIASES, find_role, key

# These would be taken for a parameter or a field if a variable, so they count only as dimensions.
DIMENSION_NAMES = {
    "case": ("sample", "samples", "member", "ensemble", "realization", "realisation", "sim", "design"),
    "time": ("t", "step", "timestep", "time_step", "frame", "nt"),
    "x": ("nx",),
    "y": ("ny",),
    "z": ("nz", "depth", "level", "lev", "height", "altitude"),
    "component": ("component", "components", "comp", "channel", "field", "variable"),
}


def is_case_name(name: str) -> bool:
    return key(name) in (*ALIASES["case"], *DIMENSION_NAMES["case"])


def find_roles(dataset: xr.Dataset, given: dict[str, str], source: str) -> dict[str, str]:
    """The name of the dimension or variable in each role that the dataset fills."""
    dims, variables = list(map(str, dataset.dims)), {str(n): v for n, v in dataset.variables.items()}
    require_known("dimension", given, DIMENSION_NAMES, "data.dimensions")
    require_known("dimension or variable", given.values(), dict.fromkeys([*dims, *variables]), source)
    roles = dict(given)
    for role, extra in DIMENSION_NAMES.items():
        if role in roles:
            continue
        # Along the cases or along a grid's x, a variable called t or z is a parameter or a profile.
        taken = [dataset[roles["case"]].dims if "case" in roles else None, (roles.get("x"),)]
        free = [dim for dim in dims if dim not in roles.values()]
        candidates = [
            name
            for name, variable in variables.items()
            if name not in roles.values()
            and (not variable.ndim or variable.dims not in taken or name == "time")
            and (variable.ndim or name in dataset.coords or name in ("case", "time"))
            and (role != "z" or "x" not in roles or variable.ndim <= dataset[roles["x"]].ndim)
        ]
        named = [] if role == "component" else [find_role(role, candidates), find_role(role, free)]
        named += [
            name
            for name in candidates
            if variables[name].attrs.get("axis") == role.upper().replace("TIME", "T")
        ]
        named += [dim for dim in free if key(dim) in extra]
        if found := next(filter(None, named), None):
            roles[role] = found
    if "case" not in roles:  # the only other dimension that has values along it, the parameters
        used = {dim for name in roles.values() for dim in dataset[name].dims}
        spanned = {dim for v in variables.values() if used <= set(v.dims) for dim in v.dims}
        spare = {v.dims[0] for v in dataset.data_vars.values() if v.ndim == 1} & (spanned - used)
        if len(spare) == 1:
            roles["case"] = str(spare.pop())
    return roles
