"""The user's command: its words, and whether its program exists."""

import os
import re
import shlex
import shutil
from pathlib import Path

from latentda.core.errors import InputError
from latentda.simulation.flows.placeholders import BRACES
from latentda.simulation.flows.template import Listing

QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""")
SHELL_SYNTAX = re.compile(r"[|&;<>`]+|\$[({\w]\w*")
MARK = "\0"
"""Stands for a placeholder while the command is split. No command can hold this character."""


def split_command(command: str) -> list[str]:
    """Split as a shell would, but keep each placeholder whole, whatever spaces and signs it holds."""
    placeholders = (match[0] for match in BRACES.finditer(command))
    marked = BRACES.sub(MARK, command)
    try:
        words = shlex.split(marked)
    except ValueError as error:
        raise InputError(f"flow.command cannot be split into words: {error}. Check its quotes.") from None
    if syntax := SHELL_SYNTAX.search(QUOTED.sub("", marked)):
        raise InputError(
            f"flow.command has {syntax[0]}, but no shell runs it. Put the command in a script in the "
            "template, such as run.sh, and set flow.command='sh run.sh'."
        )
    return [re.sub(MARK, lambda _: next(placeholders), word) for word in words]


def require_program(program: str, listing: Listing) -> None:
    """A bare name is looked for on PATH, and a relative path in the template."""
    path = Path(program)
    if path.name == program:
        if shutil.which(program) is None:
            mend = (
                f"Write ./{program} for the template's" if path in listing else "Install it, or give its path"
            )
            raise InputError(f"flow.command: {program} is not on PATH. {mend}.")
        return
    source = path if path.is_absolute() else listing.get(path)
    if source is None or not source.is_file():
        where = "does not exist" if path.is_absolute() else "is not in flow.template"
        raise InputError(
            f"flow.command: {program} {where}. Give its absolute path, or put it in the template."
        )
    if not os.access(source, os.X_OK):
        raise InputError(f"flow.command: {program} is not executable. Run `chmod +x {source}`.")
