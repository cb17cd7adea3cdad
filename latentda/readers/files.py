"""Turning what libraries say about missing packages and damaged files into one message."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from latentda.core.errors import InputError


def import_extra(module: str, extra: str, source: object) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{source}: reading it needs {module}. Run: pip install 'latentda[{extra}]'"
        ) from error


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
            f"{source} cannot be read as {kind} ({detail}). If it is cut short or damaged, copy or export it again."
        ) from error
