"""What the flows that run OpenFOAM's programs share."""

import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path

from latentda.core.errors import InputError
from latentda.simulation.flows.programs import ProgramSimulator

INSTALL = (
    "To install OpenFOAM, run `micromamba create -p ~/openfoam -c conda-forge openfoam=2412`, "
    'then `export PATH="$PATH:$HOME/openfoam/bin" WM_PROJECT_DIR=$HOME/openfoam`.'
)


class FoamSimulator(ProgramSimulator):
    def __init__(self, commands: Iterable[str], timeout: float | None) -> None:
        super().__init__(timeout)
        self.commands = [shlex.split(command) for command in commands]
        for program, *_ in self.commands:
            # One given by its path, such as ./Allrun, belongs to the case.
            if "/" not in program and shutil.which(program) is None:
                raise InputError(f"{program} is not on PATH. {INSTALL}")

    def solve(self, case: Path) -> None:
        for words in self.commands:
            self.run_program(words, case)

    def complaint(self, log: str) -> str:
        _, found, fatal_error = log.partition("FOAM FATAL")
        return fatal_error.partition("    From ")[0] if found else super().complaint(log)
