"""Running OpenFOAM's programs in a case folder."""

import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterable
from pathlib import Path

from latentda.core.errors import InputError
from latentda.simulation.simulator import CaseError

INSTALL = (
    "To install OpenFOAM, run `micromamba create -p ~/openfoam -c conda-forge openfoam=2412`, "
    'then `export PATH="$PATH:$HOME/openfoam/bin" WM_PROJECT_DIR=$HOME/openfoam`.'
)


def require_programs(commands: Iterable[str]) -> None:
    """A program given by its path, such as ./Allrun, belongs to the case and is not looked for."""
    for program in (shlex.split(command)[0] for command in commands):
        if "/" not in program and shutil.which(program) is None:
            raise InputError(f"{program} is not on PATH. {INSTALL}")


def run_commands(case: Path, commands: Iterable[str], timeout: float | None) -> None:
    """Run each command, without a shell, and keep its output in the case as log.PROGRAM."""
    # OpenFOAM warns unless PWD is the working folder. The campaign's workers already fill the cores.
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "PWD": str(case.resolve())}
    for command in commands:
        words = shlex.split(command)
        log = case / f"log.{Path(words[0]).name}"
        try:
            with log.open("w") as output:
                status = subprocess.run(
                    words,
                    cwd=case,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    timeout=timeout,
                ).returncode
        except (OSError, subprocess.TimeoutExpired) as error:
            raise CaseError(str(error)) from error
        if status:
            ending = signal.strsignal(-status) if status < 0 else f"status {status}"
            raise CaseError(f"{command} ended with {ending}: {_complaint(log)}")


def _complaint(log: Path) -> str:
    """OpenFOAM's fatal error if the log has one, and else its last line."""
    text = log.read_text(errors="replace").strip()
    _, found, message = text.partition("FOAM FATAL")
    return " ".join((message.partition("    From ")[0] if found else text.rpartition("\n")[2]).split())[:300]
