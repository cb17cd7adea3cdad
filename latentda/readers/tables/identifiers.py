"""Columns that name or count a table's rows, and so are neither parameters nor outputs."""

from collections.abc import Iterable

from latentda.readers.names import ALIASES, key
from latentda.readers.tables.columns import Table

ORIGINAL_RUN = ("input_run_id",)
"""Beside a program's own count of its runs, this is the run's name in the design."""
RUN_NAMES = (
    *("real_name", "realization", "realisation", "eval_id", "run_no", "run_number", "run_name", "sim_id"),
    *("file", "filename", "file_name", "folder", "path", "name", "id", "sample", "sample_id", "member"),
)
"""Headers that name the cases of a table with no case column."""
BOOKKEEPING = ("interface", "index", "unnamed:_0")
FAILURE_FLAGS = ("failed_flag", "failed")


def label_headers(chosen: Iterable[str]) -> list[str]:
    """The keys of headers that may name cases. One that the user has `chosen` holds values instead."""
    spoken_for = set(map(key, chosen))
    return [name for name in (*ORIGINAL_RUN, *ALIASES["case"], *RUN_NAMES) if name not in spoken_for]


def find_header_among(table: Table, keys: Iterable[str]) -> str | None:
    """The header with the first of `keys` that the table has."""
    headers = {key(header): header for header in table.headers}
    return next((headers[name] for name in keys if name in headers), None)


def case_header(table: Table, chosen: Iterable[str]) -> str | None:
    return (
        find_header_among(table, ORIGINAL_RUN)
        or table.role("case")
        or find_header_among(table, label_headers(chosen))
    )


def value_headers(table: Table, chosen: Iterable[str]) -> list[str]:
    identifiers = {*label_headers(()), *BOOKKEEPING, *FAILURE_FLAGS} - set(map(key, chosen))
    return [header for header in table.headers if key(header) not in identifiers]
