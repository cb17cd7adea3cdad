"""What every reader of files needs: optional packages, one message for a damaged file, and scratch space."""

import glob
import importlib
import itertools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import numpy as np

from latentda.core.errors import InputError
from latentda.readers.names import WORKBOOK, natural_order


def require_path(path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path, which starts from {Path.cwd()}.")


def expand_pattern(pattern: str) -> list[Path]:
    """The path itself, as for book.xlsx:Sheet2, or else the paths that match it, in natural order."""
    path = Path(pattern).expanduser()
    workbook = WORKBOOK.fullmatch(str(path))
    if path.exists() or (workbook and Path(workbook[1]).exists()):
        return [path]
    paths = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not paths:
        require_path(path)
    return sorted(paths, key=natural_order)


def import_extra(module: str, extra: str, source: object) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"{source}: it needs {module}. Run: pip install 'latentda[{extra}]'") from error


@contextmanager
def reading(source: object, kind: str) -> Iterator[None]:
    """Wrap a library's parser, which may raise anything on a damaged file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        detail = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
        raise InputError(
            f"{source} cannot be read as {kind} ({detail}). "
            "If it is cut short or damaged, copy or export it again."
        ) from error


class Stash:
    """Runs parsed from a slow format, kept in a temporary folder that goes when they do."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="latentda-")
        self._count = itertools.count()

    def put(self, values: np.ndarray) -> Callable[[int], np.ndarray]:
        """Store one run, and return the `read_run` of snapshots that hold it alone."""
        name = f"{next(self._count)}.npy"
        try:
            np.save(Path(self._folder.name, name), values)
        except OSError as error:
            raise InputError(f"{self._folder.name} has no room for the parsed runs. Set TMPDIR.") from error
        return lambda _: np.load(Path(self._folder.name, name))
