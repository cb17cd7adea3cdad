"""The OpenFOAM case of the dam flow: liquid enters a 1.5 m × 0.4 m tank and meets a barrier."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from latentda.simulation.simulator import Point, cell_centres

WIDTH, HEIGHT, INLET_HEIGHT = 1.5, 0.4, 0.1
BARRIER_X = (0.5, 0.55)
COLUMNS = (21, 3, 40)  # cells before, above and behind the barrier
ROWS = (20, 36)  # cells below and above the barrier's top
GRAVITY, GAS_DENSITY = 9.81, 1.0
GAS_NU = 0.01  # far above that of air, to keep the flow smooth


def write_dam_case(case: Path, point: Point, times: np.ndarray) -> None:
    liquid = {"nu": point["viscosity"] / point["density"], "rho": point["density"]}
    files = {
        "system/blockMeshDict": _mesh(point["barrier_height"]),
        **_numerics(times),
        **_initial_fields(point["velocity"], point["barrier_height"]),
        "constant/g": {"dimensions": "[0 1 -2 0 0 0 0]", "value": f"(0 {-GRAVITY} 0)"},
        "constant/turbulenceProperties": {"simulationType": "laminar"},
        "constant/transportProperties": {
            "phases": "(liquid gas)",
            "liquid": {"transportModel": "Newtonian", **liquid},
            "gas": {"transportModel": "Newtonian", "nu": GAS_NU, "rho": GAS_DENSITY},
            "sigma": 0,
        },
    }
    classes = {
        "0/U": "volVectorField",
        "0/p_rgh": "volScalarField",
        "0/alpha.liquid": "volScalarField",
        "constant/g": "uniformDimensionedVectorField",
    }
    for name, body in files.items():
        path = case / name
        header = {"version": 2.0, "format": "ascii", "class": classes.get(name, "dictionary")}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_entries({"FoamFile": {**header, "object": path.name}, **body}))


def column_centres(split: float) -> np.ndarray:
    """The heights of the cells in a column whose two blocks meet at `split`."""
    return np.r_[cell_centres(0, split, ROWS[0]), cell_centres(split, HEIGHT, ROWS[1])]


def _entries(body: Mapping[str, Any]) -> str:
    return "".join(
        f"{key}\n{{\n{_entries(value)}}}\n" if isinstance(value, Mapping) else f"{key} {value};\n"
        for key, value in body.items()
    )


def _list(items: Iterable[object]) -> str:
    return f"({' '.join(map(str, items))})"


def _mesh(barrier_height: float) -> dict[str, Any]:
    """Five blocks in two rows, which meet on a line from the inlet's top to the barrier's."""
    xs = (0, *BARRIER_X, WIDTH)
    corners = [(x, y) for y in (0, barrier_height, HEIGHT) for x in xs]
    corners[4] = (0, INLET_HEIGHT)
    back = len(corners)
    blocks = {k: (k, k + 1, k + 5, k + 4) for k in (0, 2, 4, 5, 6)}
    edges = {
        "inlet": [(0, 4)],
        "left": [(4, 8)],
        "top": [(8, 9), (9, 10), (10, 11)],
        "outlet": [(3, 7), (7, 11)],
        "walls": [(0, 1), (1, 5), (5, 6), (6, 2), (2, 3)],
    }
    faces = {name: [_list((a, b, b + back, a + back)) for a, b in ends] for name, ends in edges.items()}
    faces["frontAndBack"] = [
        _list(i + side for i in block) for block in blocks.values() for side in (0, back)
    ]
    kinds = {"walls": "wall", "frontAndBack": "empty"}
    return {
        "scale": 1,
        "vertices": _list(_list((x, y, z)) for z in (0, 0.1) for x, y in corners),
        "blocks": _list(
            f"hex {_list([*block, *(i + back for i in block)])} ({COLUMNS[k % 4]} {ROWS[k // 4]} 1) "
            "simpleGrading (1 1 1)"
            for k, block in blocks.items()
        ),
        "boundary": _list(
            _entries({name: {"type": kinds.get(name, "patch"), "faces": _list(members)}})
            for name, members in faces.items()
        ),
    }


def _initial_fields(velocity: float, barrier_height: float) -> dict[str, Any]:
    def patch(kind: str, value: object, **more: str) -> dict[str, str]:
        return {"type": kind, "value": f"uniform {value}", **more}

    def still_air(heights: np.ndarray) -> dict[str, str]:
        """Hydrostatic pressure outside, so that liquid spills out freely."""
        pressures = _list(f"{p:.10g}" for p in -GAS_DENSITY * GRAVITY * heights)
        return patch("prghTotalPressure", 0, p0=f"nonuniform List<scalar> {len(heights)}{pressures}")

    def field(dimensions: str, initial: object, **patches: dict[str, str]) -> dict[str, Any]:
        boundary = {**patches, "frontAndBack": {"type": "empty"}}
        return {"dimensions": dimensions, "internalField": f"uniform {initial}", "boundaryField": boundary}

    openings = ("left", "top", "outlet")
    return {
        "0/U": field(
            "[0 1 -1 0 0 0 0]",
            "(0 0 0)",
            inlet=patch("fixedValue", f"({velocity} 0 0)"),
            walls={"type": "noSlip"},
            **dict.fromkeys(openings, patch("pressureInletOutletVelocity", "(0 0 0)")),
        ),
        "0/p_rgh": field(
            "[1 -1 -2 0 0 0 0]",
            0,
            inlet=patch("fixedFluxPressure", 0),
            walls=patch("fixedFluxPressure", 0),
            left=still_air(column_centres(INLET_HEIGHT)[ROWS[0] :]),
            top=patch("totalPressure", 0, p0="uniform 0"),
            outlet=still_air(column_centres(barrier_height)),
        ),
        "0/alpha.liquid": field(
            "[0 0 0 0 0 0 0]",
            0,
            inlet=patch("fixedValue", 1),
            walls={"type": "zeroGradient"},
            **dict.fromkeys(openings, patch("inletOutlet", 0, inletValue="uniform 0")),
        ),
    }


def _numerics(times: np.ndarray) -> dict[str, Any]:
    pressure = {"solver": "PCG", "preconditioner": "DIC", "tolerance": 1e-6, "relTol": 0}
    smooth = {"solver": "smoothSolver", "smoother": "symGaussSeidel", "tolerance": 1e-7, "relTol": 0}
    interface = {"nAlphaCorr": 1, "nAlphaSubCycles": 1, "cAlpha": 1, "MULESCorr": "yes", "nLimiterIter": 3}
    return {
        "system/controlDict": {
            "application": "interFoam",
            "startFrom": "startTime",
            "startTime": 0,
            "stopAt": "endTime",
            "endTime": times[-1],
            "deltaT": 0.001,
            "adjustTimeStep": "yes",
            "maxCo": 0.5,
            "maxAlphaCo": 0.5,
            "maxDeltaT": 0.0025,
            "writeControl": "adjustableRunTime",
            "writeInterval": times[0],
            "writeFormat": "binary",
            "writePrecision": 8,
            "timePrecision": 8,
            "runTimeModifiable": "false",
        },
        "system/fvSchemes": {
            "ddtSchemes": {"default": "Euler"},
            "gradSchemes": {"default": "Gauss linear"},
            "divSchemes": {
                "default": "Gauss linear",
                "div(rhoPhi,U)": "Gauss linearUpwind grad(U)",
                "div(phi,alpha)": "Gauss vanLeer",
            },
            "laplacianSchemes": {"default": "Gauss linear corrected"},
            "interpolationSchemes": {"default": "linear"},
            "snGradSchemes": {"default": "corrected"},
        },
        "system/fvSolution": {
            "solvers": {
                '"alpha.liquid.*"': {**interface, **smooth},
                '"pcorr.*"': pressure,
                "p_rgh": {**pressure, "relTol": 0.05},
                "p_rghFinal": pressure,
                '"U.*"': smooth,
            },
            "PIMPLE": {
                "momentumPredictor": "yes",
                "nOuterCorrectors": 1,
                "nCorrectors": 2,
                "nNonOrthogonalCorrectors": 0,
            },
        },
    }
