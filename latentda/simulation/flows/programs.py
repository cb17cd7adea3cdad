"""Running external programs in a case folder, without a shell, so that none outlives its campaign."""

import errno
import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path

from latentda.core.errors import InputError
from latentda.simulation.simulator import CaseError, Simulator

GRACE_SECONDS = 2.0
"""Between asking a program to end and killing it. mpirun needs a moment to end its ranks."""
LOG_TAIL_BYTES = 2**16
LONGEST_COMPLAINT = 300

Process = subprocess.Popen[bytes]


class ProgramSimulator(Simulator):
    """Each program gets a process group of its own, so that whatever it started can be ended with it."""

    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and not timeout > 0:
            raise InputError(f"flow.timeout is {timeout}. Give seconds above 0, or null for no limit.")
        self._timeout = timeout
        self._running: set[Process] = set()
        self._stopped = False
        self._lock = threading.RLock()  # a signal's handler may take it again

    def run_program(self, words: Sequence[str], folder: Path) -> None:
        """Run one command to its end, and keep what it prints in `folder` as log.PROGRAM."""
        log = folder / f"log.{Path(words[0]).name}"
        process = self._start(words, folder, log)
        try:
            status = process.wait(self._timeout)
        except subprocess.TimeoutExpired:
            raise CaseError(f"{shlex.join(words)} timed out after {self._timeout:g} s") from None
        finally:
            _end([process])
            with self._lock:
                self._running.remove(process)
        if self._stopped:
            raise CancelledError
        if status:
            ending = signal.strsignal(-status) if status < 0 else f"status {status}"
            complaint = " ".join(self.complaint(_tail(log)).split())[:LONGEST_COMPLAINT]
            raise CaseError(f"{shlex.join(words)} ended with {ending}: {complaint or 'its log is empty'}")

    def complaint(self, log: str) -> str:
        """The part of a failed program's log that says why."""
        return log.strip().rpartition("\n")[2]

    def _start(self, words: Sequence[str], folder: Path, log: Path) -> Process:
        # The campaign's workers already fill the cores. OpenFOAM warns unless PWD is the working folder.
        environment = {"OMP_NUM_THREADS": "1", **os.environ, "PWD": str(folder.resolve())}
        # One at a time: until it has started, a process holds open the files that other threads are
        # copying, and a program that is open for writing cannot be run.
        with self._lock, log.open("wb") as output:
            if self._stopped:
                raise CancelledError
            try:
                process = subprocess.Popen(
                    words,
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except OSError as error:
                advice = ""
                if error.errno in (errno.ENOEXEC, errno.ENOENT):
                    advice = ". A script needs a first line such as #!/bin/sh, and Unix line ends"
                raise CaseError(f"{words[0]} could not be started: {error.strerror}{advice}") from error
            self._running.add(process)
            return process

    @contextmanager
    def supervised(self) -> Iterator[None]:
        with _before_termination(self._stop):
            try:
                yield
            finally:
                self._stop()

    def _stop(self) -> None:
        with self._lock:
            self._stopped = True
            running = list(self._running)
        _end(running)


def _end(processes: Collection[Process]) -> None:
    """End the process groups: by request, and then by force."""
    deadline = time.monotonic() + GRACE_SECONDS
    try:
        for process in processes:
            _signal_group(process, force=False)
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(deadline - time.monotonic())
    finally:
        for process in processes:
            _signal_group(process, force=True)
    for process in processes:
        process.wait()


def _signal_group(process: Process, force: bool) -> None:
    with suppress(ProcessLookupError, PermissionError):  # the group has ended
        if os.name == "posix":
            os.killpg(process.pid, signal.SIGKILL if force else signal.SIGTERM)
        else:
            process.kill()


@contextmanager
def _before_termination(action: Callable[[], None]) -> Iterator[None]:
    """Do `action` before `kill` or a closed terminal ends this process. Neither reaches other groups."""

    def terminate(number: int, _frame: object) -> None:
        action()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    can_handle = os.name == "posix" and threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGHUP) if can_handle else ()
    unhandled = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, terminate)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)


def _tail(log: Path) -> str:
    if not log.exists():  # a script may tidy its folder
        return ""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - LOG_TAIL_BYTES))
        return file.read().decode(errors="replace")
