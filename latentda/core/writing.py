"""Writing results so that none is lost, left half-written or run as a formula."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from latentda.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def refuse_to_replace(path: Path, overwrite: bool) -> None:
    """Call before long work whose result goes to `path`."""
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another out=, or set overwrite=true to replace it.")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A scratch path beside `path`; the file written there takes its place only if the block succeeds."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.parent))
    try:
        yield scratch / path.name
        (scratch / path.name).replace(path)
    finally:
        shutil.rmtree(scratch)


def write_csv(table: "pd.DataFrame", path: Path) -> None:
    """Write a table whose text, which may come from users' files, a spreadsheet will not evaluate."""
    safe = table.rename(columns=_as_text)
    for column in safe.select_dtypes(exclude="number"):
        safe[column] = safe[column].map(_as_text)
    with atomic(path) as scratch:
        safe.to_csv(scratch, index=False)


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and re.match(r"(?!-\d+$)[=+\-@\t\r]", cell) else cell
