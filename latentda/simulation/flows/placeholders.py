"""`{{ name }}` and `{{ name:format }}`, which stand for a parameter in a text."""

import difflib
import re
from collections.abc import Collection, Mapping

import numpy as np

from latentda.core.errors import InputError, require_known
from latentda.simulation.design import Design
from latentda.simulation.settings import Range
from latentda.simulation.simulator import Point

BRACES = re.compile(r"\{\{(?P<name>[^{}:\r\n]*)(?::(?P<format>[^{}\r\n]*))?\}\}")
UNCLOSED = re.compile(r"\{\{ *(?P<name>\w+) *(?::[^{}\r\n]*)?\}?[^{}\r\n]*\r?$", re.MULTILINE)
FORMAT_WIDTH = re.compile(r"(?:.?[<>=^])?[-+ ]?z?#?0?(\d*)")
LIKENESS = 0.75
"""From which a word in double braces counts as a misspelt parameter, on difflib's scale."""
MOST_ROUNDING = 0.01
"""That a format may cause, as a share of the parameter's range, or of its value if that is logarithmic."""


def fill(text: str, point: Point) -> str:
    """Without a format, a value has the fewest digits that read back as the same number."""

    def written(match: re.Match[str]) -> str:
        name = match["name"].strip()
        return format(point[name], _format_of(match)) if name in point else match[0]

    return BRACES.sub(written, text)


def placed_parameters(text: str, design: Design, ranges: Mapping[str, Range], where: str) -> set[str]:
    """The parameters that `text` has a place for. Refuses what was meant as a placeholder but would fail."""

    def place_of(match: re.Match[str]) -> str:
        line = text.count("\n", 0, match.start()) + 1
        return f"{where}, line {line}" if "\n" in text else where

    for match in UNCLOSED.finditer(text):
        if match["name"] in design:
            raise InputError(f"{place_of(match)}: {match[0].strip()} is not closed. End it with }}}}.")
    placed = set()
    for match in {match[0]: match for match in BRACES.finditer(text)}.values():
        try:
            if (name := match["name"].strip()) in design:
                _check_format(match, design[name], ranges[name])
                placed.add(name)
            else:
                _refuse_near_miss(match, design)
        except InputError as error:
            raise InputError(f"{place_of(match)}: {error}") from None
    return placed


def _format_of(match: re.Match[str]) -> str:
    return (match["format"] or "").strip()


def _refuse_near_miss(match: re.Match[str], parameters: Collection[str]) -> None:
    """Other double braces, such as C's `{{1, 2}, {3, 4}}` or Python's `f"{{key}}"`, are the program's."""
    name = match["name"].strip()
    if name.isidentifier():
        spellings = [parameter.casefold() for parameter in parameters]
        is_spaced = match["name"] != name
        if is_spaced or difflib.get_close_matches(name.casefold(), spellings, cutoff=LIKENESS):
            require_known("parameter", [name], parameters, f"{match[0]} is not in flow.ranges")
    elif not re.search("[,;'\"]", name) and set(re.findall(r"\w+", name)) & set(parameters):
        raise InputError(
            f"{match[0]} is not a parameter's name alone. Write {{{{ name }}}} or {{{{ name:12.5e }}}}, "
            "and leave arithmetic to the program."
        )


def _check_format(match: re.Match[str], values: np.ndarray, span: Range) -> None:
    """The file of runs records the design's values, so the program must be given nearly those."""
    spec = _format_of(match)
    try:
        texts = [format(value, spec) for value in values.tolist()]
        errors = np.abs([float(text) for text in texts] - values)
    except ValueError:
        raise InputError(
            f"{match[0]} has no format for a real number. Use one such as 12.5e, 10.4f or .0f."
        ) from None
    scale = np.abs(values) if span.log or span.low == span.high else span.high - span.low
    if (coarse := errors > MOST_ROUNDING * scale).any():
        first = coarse.argmax()
        raise InputError(f"{match[0]} would round {values[first]:.6g} to {texts[first].strip()}. Add digits.")
    width, longest = FORMAT_WIDTH.findall(spec)[0], max(texts, key=len)
    if width and len(longest) > int(width):
        raise InputError(f"{match[0]} has no room for {longest}. Widen it, or use fewer digits.")
