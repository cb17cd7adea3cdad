"""The `latentda` command: picks the Hydra application, and turns a user's mistake into one message."""

import atexit
import gc
import sys
from importlib import import_module

from latentda.core.errors import InputError, require_known

COMMANDS = {
    "simulate": "run a simulator over a design of parameters",
    "inspect": "show what is understood of a data set",
    "train": "learn a surrogate from simulation runs",
    "calibrate": "estimate parameters from measurements",
    "predict": "compute outputs from parameters, or forecast them from a calibration",
    "evaluate": "measure errors and coverage on runs with known parameters",
    "place": "choose where and what to measure",
    "study": "reproduce the paper's experiments",
}


def main() -> None:
    command, *arguments = sys.argv[1:] or ["--help"]
    if command in ("-h", "--help"):
        lines = "".join(f"\n  {name:<11}{purpose}" for name, purpose in COMMANDS.items())
        print(
            f"Usage: latentda COMMAND key=value ...\n{lines}\n\n`latentda COMMAND --help` lists a "
            "command's keys."
        )
        return
    gc.set_threshold(100_000)  # importing torch makes very many objects, none of them garbage
    atexit.register(gc.freeze)  # nor need they be searched at exit
    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException

    from latentda.cli.hydra_app import explain, launch

    try:
        require_known("command", [command], COMMANDS)
        launch(command, import_module(f"latentda.cli.{command}").run, arguments)
    except (HydraException, OmegaConfBaseException) as error:
        sys.exit(f"latentda: {explain(error, command)}")
    except (InputError, OSError) as error:
        sys.exit(f"latentda: {error}")
    except KeyboardInterrupt:
        sys.exit("latentda: interrupted. The same command with the same out= resumes.")
