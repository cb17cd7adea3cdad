"""Where simulation runs are, and what cannot be told from their files."""

from dataclasses import dataclass


@dataclass
class DataSettings:
    path: str | None = None
    """A file, a folder or a pattern such as runs/*.nc."""
    parameters: str | None = None
    """A table with a row per run. By default parameters.csv, .tsv or .xlsx in a folder of runs."""
    parameter_names: list[str] | None = None
    """Which columns or variables are parameters or, for an array of parameters, the names of its columns."""
    fields: list[str] | None = None
    """The outputs to keep: fields, series and numbers."""
    field_names: list[str] | None = None
    """The names of the fields that one array holds end to end."""
    dimensions: dict[str, str] | None = None
    """The source's name for any of case, time, x, y, z and component, such as {case: member}."""
    order: list[str] | None = None
    """The axes of arrays that do not name them, such as [case, time, x, y]."""
    blow_up: float = 20.0
    """A run whose output is this many times larger than the other runs imply has diverged."""
    keep: list[str] | None = None
    """Cases to trust although their size or their solid cells set them apart."""
    exclude: list[str] | None = None
    """Cases to leave out."""
