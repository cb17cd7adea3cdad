"""Running a command as a Hydra application, which hands it typed settings and never a DictConfig."""

import os
import re
import sys
from collections.abc import Callable
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from latentda.cli.job import Job
from latentda.cli.schemas import register
from latentda.core.errors import InputError

Command = Callable[[Any, Job], None]


def launch(name: str, command: Command, arguments: list[str]) -> None:
    register()
    overrides = [_quoted(each) for each in arguments if "=" in each and not each.startswith("-")]
    others = [each for each in arguments if "=" not in each or each.startswith("-")]
    keys = {override.partition("=")[0] for override in overrides}
    if "out" in keys and "hydra.run.dir" not in keys:
        overrides.append("hydra.run.dir=.")  # or an empty folder would be left for every run
    sys.argv = [f"latentda {name}", *overrides, *others]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises errors, and prints no traceback of its own

    @hydra.main("pkg://latentda.conf", name, version_base="1.3")
    def application(config: DictConfig) -> None:
        _run_job(name, command, config)

    application()


def explain(error: Exception, command: str) -> str:
    """Hydra's and OmegaConf's messages, without their internals."""
    text = "\n".join(str(each) for each in (error, error.__cause__) if each is not None)
    if unknown := re.search(r"Could not override '(.+?)'\.", text):
        return f"unknown key '{unknown[1]}'. `latentda {command} --help` lists the keys."
    if option := re.search(
        r"Could not find '(\w+)/(.+?)'\s+Available options in '\w+':\s+(.*?)\nConfig search", text, re.S
    ):
        return f"unknown {option[1]} '{option[2]}'. Choose from: {', '.join(option[3].split())}."
    if isinstance(error, OverrideParseException) and re.match(r"[^=]*=[\[{'\"]", error.override):
        return f"cannot read {error.override}. Write a mapping as '{{a:1,b:2.5}}' and a list as '[a,b]'."
    if comma := re.search(r"Ambiguous value for argument '(.+?=-?\d+),(\d+)'", text):
        return f"write a decimal point, as in {comma[1]}.{comma[2]}, or add --multirun to sweep both values."
    lines = (line.strip() for line in text.splitlines() if not re.match(r"\s*(\w+_type=|See https|$)", line))
    return " ".join(dict.fromkeys(lines)).replace("full_key:", "Key:")


def _run_job(name: str, command: Command, config: DictConfig) -> None:
    state = HydraConfig.get()
    in_sweep = state.mode == RunMode.MULTIRUN
    job = Job(
        command=name,
        own_folder=state.runtime.output_dir,
        subfolder=str(state.sweep.subdir) if in_sweep else None,
        sweep=state.sweep.dir if in_sweep else None,
        config=OmegaConf.to_container(config, resolve=True),
        yaml=OmegaConf.to_yaml(config, resolve=True),
    )
    try:
        if missing := " and ".join(f"{key}=" for key in sorted(OmegaConf.missing_keys(config))):
            raise InputError(f"{name} needs {missing}. See `latentda {name} --help`.")
        command(OmegaConf.to_object(config), job)
    except (InputError, OSError) as error:
        if not in_sweep:
            sys.exit(f"latentda: {error}")  # Hydra would add a line of its own to an exception
        # Exiting would end the sweep. Hydra runs the other jobs, and then raises only the first failure.
        print(f"Job {job.subfolder} failed: {error}", file=sys.stderr)
        raise


def _quoted(override: str) -> str:
    """Hydra's grammar rejects file names such as `run (1).csv` and `données.csv` unless they are quoted."""
    key, _, value = override.partition("=")
    if re.fullmatch(r"[\w./,+-]*|[\[{'\"].*", value, re.ASCII):
        return override
    try:
        OverridesParser.create().parse_overrides([override])
    except HydraException:
        return f"{key}='" + value.replace("'", r"\'") + "'"
    return override
