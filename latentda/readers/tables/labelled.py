"""A long table, in which one column names the output that another holds the value of."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from latentda.core.errors import InputError
from latentda.readers.names import ALIASES, UNCERTAINTY, find_uncertainties, key, split_unit
from latentda.readers.tables.columns import Table
from latentda.readers.tables.identifiers import find_header_among

OUTPUT_NAMES = (
    *ALIASES["sensor"],
    *("output", "variable", "quantity", "series", "observation", "gauge", "well", "piezometer", "site"),
    *("location", "channel", "obs_name", "obsnme", "name"),
)
"""Headers of a column that names outputs."""


def spread_by_label(
    table: Table, label: str, headers: Sequence[str], cases: np.ndarray
) -> tuple[Table, list[str]] | None:
    """The table with a column for each label, and what becomes of `headers`, which are its measured columns.

    None unless just one of them, apart from its uncertainty, holds the values. Columns that are constant in
    each of the `cases` (row,) describe the case, and stay as they are.
    """
    uncertainties = find_uncertainties(headers)
    bare = next((header for header in headers if re.fullmatch(UNCERTAINTY, key(header))), None)
    numeric = [h for h in headers if h not in (label, bare, *uncertainties.values()) and table.has_numbers(h)]
    if len(numeric) > 1:
        numeric = [h for h in numeric if table.cells[h].groupby(cases).nunique().max() > 1]
    if len(numeric) != 1:
        return None
    noise = uncertainties.get(numeric[0], bare)
    suffixes = {numeric[0]: ""} | ({noise: "_std"} if noise else {})
    names, codes = table.labels(label, ~np.isnan(table.floats(numeric[0])))
    names, codes = _merge_spellings(names, codes)
    spread = {}
    for header, suffix in suffixes.items():
        values, unit = table.floats(header), split_unit(header)[1]
        for code, name in enumerate(names):
            if name:
                spread[f"{name}{suffix} [{unit}]" if unit else f"{name}{suffix}"] = np.where(
                    codes == code, values, np.nan
                )
    rest = table.cells.drop(columns=list(suffixes))
    if clash := spread.keys() & set(rest.columns):
        raise InputError(
            f"{table.source}: '{clash.pop()}' is both a column and a name in '{label}'. Rename one."
        )
    cells = pd.concat([rest, pd.DataFrame(spread, rest.index)], axis=1)
    return replace(table, cells=cells), [*spread, *(h for h in headers if h != label and h not in suffixes)]


def _merge_spellings(names: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Labels typed on many rows are one if they differ only in letter case or in how accents are stored."""
    plain = np.array([unicodedata.normalize("NFKC", name).casefold() for name in names], object)
    merged = pd.factorize(plain)[0]
    return names[np.unique(merged, return_index=True)[1]], merged[codes]


def label_header(table: Table) -> str | None:
    return find_header_among(table, OUTPUT_NAMES)
