"""The user's Python function as a simulator."""

import functools
import importlib
import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from pickle import PicklingError
from queue import SimpleQueue
from typing import Any

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from latentda.core.errors import InputError
from latentda.simulation.flows.returned import as_run
from latentda.simulation.settings import PythonFlow
from latentda.simulation.simulator import CaseError, Point, Run, Simulator

IDLE_SECONDS = 10  # so that the processes of a killed campaign do not linger


class Function(Simulator):
    """Each worker has a process of its own, so a crash costs one case. A single worker uses this process."""

    def __init__(self, flow: PythonFlow, workers: int) -> None:
        self.given, self.solid_cells = flow.function, flow.solid_cells
        self.function = _load(flow.function) if isinstance(flow.function, str) else flow.function
        if not callable(self.function):
            raise InputError("Set flow.function to a callable, to module:function or to file.py:function.")
        self.fingerprint = _source_of(self.function)
        self.isolated = workers > 1
        self.idle: SimpleQueue[ProcessPoolExecutor] = SimpleQueue()
        for _ in range(workers if self.isolated else 0):
            self.idle.put(ProcessPoolExecutor(1, timeout=IDLE_SECONDS))

    def run(self, points: Sequence[Point], folder: Path) -> list[Run]:
        (point,) = points
        return [self._run_isolated(point) if self.isolated else _call(self.function, point)]

    def _run_isolated(self, point: Point) -> Run:
        process = self.idle.get()
        try:
            return process.submit(_call, self.given, point).result()
        except BrokenProcessPool as error:
            process = ProcessPoolExecutor(1, timeout=IDLE_SECONDS)
            raise CaseError("its process crashed or was killed") from error
        except PicklingError as error:
            raise InputError(
                "flow.function cannot be sent to another process. Use file.py:function, or workers=1."
            ) from error
        finally:
            self.idle.put(process)

    def close(self) -> None:
        while not self.idle.empty():
            self.idle.get().shutdown()


def _load(name: str) -> Any:
    where, _, attribute = name.rpartition(":")
    if not where:
        raise InputError(f"flow.function is '{name}'. Write it as module:function or file.py:function.")
    file = Path(where).expanduser() if where.endswith(".py") else None
    # As when Python runs a script, modules beside the user's code can be imported.
    if (folder := str(file.resolve().parent if file else Path.cwd())) not in sys.path:
        sys.path.append(folder)
    try:
        return (runpy.run_path(str(file)) if file else vars(importlib.import_module(where)))[attribute]
    except Exception as error:
        raise InputError(
            f"flow.function {name} cannot be loaded ({error!r}). Check its name and code."
        ) from error


_load_once = functools.cache(_load)


def _source_of(function: Callable[..., Any]) -> str:
    if isinstance(function, functools.partial):
        return _source_of(function.func) + repr((function.args, function.keywords))
    named = function if inspect.isroutine(function) else type(function)
    try:
        return inspect.getsource(named)
    except (OSError, TypeError):  # compiled, or typed at a prompt
        return named.__qualname__


def _call(function: Callable[..., Any] | str, point: Point) -> Run:
    try:
        output = (_load_once(function) if isinstance(function, str) else function)(**point)
    except (Exception, SystemExit) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise CaseError(f"{error!r} in {Path(place.filename).name}, line {place.lineno}") from error
    return as_run(output)
