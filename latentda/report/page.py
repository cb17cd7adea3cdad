"""One self-contained HTML page, made of sections of text, tables and pictures."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import pandas as pd

from latentda.core.writing import atomic


@dataclass(frozen=True, eq=False)
class Section:
    """Shown in the order of its fields. All text is escaped."""

    heading: str
    paragraphs: Sequence[str] = ()
    tables: Sequence[pd.DataFrame] = ()
    """Shown without their index, and with floats to four digits."""
    figures: Mapping[str, bytes] = field(default_factory=dict)
    """PNGs, by names that are unique on the page and serve as alternative text."""
    listing: Mapping[str, str] = field(default_factory=dict)
    """Labelled text whose line breaks are kept, such as a config."""
    tone: str = ""
    """`good` or `bad` sets the section off as a verdict."""


def write_page(path: str | Path, title: str, sections: Sequence[Section]) -> dict[str, bytes]:
    """Write the page, and return its figures."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("latentda.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(cell=_cell, base64=lambda png: base64.b64encode(png).decode())
    page = environment.get_template("page.html").render(title=title, sections=sections)
    with atomic(Path(path)) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return {name: png for section in sections for name, png in section.figures.items()}


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "" if value != value else f"{value:.4g}"
    return str(value)
