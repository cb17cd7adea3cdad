"""Any program as a simulator: each run is a copy of a template folder with the parameters filled in."""

import glob
import re
import threading
from collections.abc import Collection, Sequence
from pathlib import Path

from latentda.core.errors import InputError, abridged
from latentda.readers.snapshots import read_single_run
from latentda.simulation.design import Design
from latentda.simulation.flows.command_line import require_program, split_command
from latentda.simulation.flows.placeholders import fill, placed_parameters
from latentda.simulation.flows.programs import ProgramSimulator
from latentda.simulation.flows.template import Listing, copy_template, digest, list_template
from latentda.simulation.settings import CommandFlow
from latentda.simulation.simulator import CaseError, Point, Run

NEVER_COPIED = re.compile(r"\.git|__pycache__|.*\.nc\.(work|failed)")
TEXT = {"encoding": "utf-8", "errors": "surrogateescape"}
"""Gives back every byte of a file, whatever its encoding."""
SNIFFED_BYTES = 8192

_reading = threading.Lock()  # the HDF5 library must not be entered from two threads


class Command(ProgramSimulator):
    def __init__(self, flow: CommandFlow, design: Design, results: Collection[Path]) -> None:
        """`results` are the campaign's own files, which may lie in the template."""
        super().__init__(flow.timeout)
        if flow.retries < 0:
            raise InputError(f"flow.retries is {flow.retries}. Give 0 or more.")
        self.retries, self.fields = flow.retries, flow.fields
        self.outputs = _checked_outputs(flow.outputs)
        self.words = split_command(flow.command or "")
        if not self.words:
            raise InputError("Set flow.command to the program and its arguments, as in './run.sh'.")

        self.listing = _inputs(flow.template, self.outputs, results)
        require_program(self.words[0], self.listing)
        self.texts = self._texts_to_fill(flow, design)
        self.fingerprint = digest(self.listing)

    def _texts_to_fill(self, flow: CommandFlow, design: Design) -> dict[Path, str]:
        """The files that have placeholders. With the command, they must place every parameter."""
        placed = placed_parameters(str(flow.command), design, flow.ranges, "flow.command")
        texts = {}
        for name, source in self.listing.items():
            text = _text_of(source)
            if found := placed_parameters(text, design, flow.ranges, str(source)):
                texts[name] = text
                placed |= found
        if unplaced := [name for name in design if name not in placed]:
            raise InputError(
                f"The program would never be told {abridged(unplaced)}. Write {{{{ {unplaced[0]} }}}} in "
                "flow.command, or in a text file of flow.template that flow.outputs does not match."
            )
        return texts

    def run(self, points: Sequence[Point], folder: Path) -> list[Run]:
        (point,) = points
        copy_template(self.listing, folder)
        for name, text in self.texts.items():
            (folder / name).write_bytes(fill(text, point).encode(**TEXT))
        self.run_program([fill(word, point) for word in self.words], folder)
        return [self._read_outputs(folder)]

    def _read_outputs(self, folder: Path) -> Run:
        found = _matches(self.outputs, folder)
        if not found:
            raise CaseError(f"the program left no {self.outputs}")
        if not all(path.resolve().is_relative_to(folder.resolve()) for path in found):
            raise CaseError(
                f"{self.outputs} is a link to outside the case's folder. Make the program copy it"
            )
        source = found[0] if len(found) == 1 else Path(glob.escape(str(folder)), self.outputs)
        try:
            with _reading:
                return Run.first_of(read_single_run(source, self.fields))
        except InputError as error:
            # The folder is about to move, and the campaign has its own name for the setting.
            reason = str(error).replace(f"{folder}/", "").replace("data.fields", "flow.fields")
            raise CaseError(reason) from error


def _checked_outputs(outputs: str | None) -> str:
    path = Path(outputs or "")
    if not path.parts or path.is_absolute() or ".." in path.parts:
        raise InputError(
            f"flow.outputs is {outputs}. Give the file or pattern that the program writes, "
            "inside the folder that it runs in, as in out.csv."
        )
    return str(path)


def _matches(pattern: str, folder: Path) -> list[Path]:
    if (folder / pattern).exists():
        return [folder / pattern]
    return [folder / name for name in glob.glob(pattern, root_dir=folder, recursive=True)]  # noqa: PTH207


def _inputs(template: str | None, outputs: str, results: Collection[Path]) -> Listing:
    """The template without what campaigns write, and without outputs that could pass for a run's own."""
    if template is None:
        return {}
    root = Path(template).expanduser()
    if not root.is_dir():
        raise InputError(f"flow.template is {template}. Give the folder that holds the program's input.")
    ours = {path.resolve() for path in results}
    listing = list_template(
        {path.name: path for path in sorted(root.iterdir())},
        skip=lambda path: (
            bool(NEVER_COPIED.fullmatch(path.name)) or (path.exists() and path.resolve() in ours)
        ),
    )
    stale = set(_matches(outputs, root))
    return {
        name: source
        for name, source in listing.items()
        if source.is_dir() or stale.isdisjoint([source, *source.parents])
    }


def _text_of(source: Path) -> str:
    """Nothing for a folder or a binary file."""
    if source.is_dir():
        return ""
    with source.open("rb") as file:
        content = file.read(SNIFFED_BYTES)
        if b"\0" not in content:
            content += file.read()
    return "" if b"\0" in content else content.decode(**TEXT)
