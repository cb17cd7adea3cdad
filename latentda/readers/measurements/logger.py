"""A logger's layout: a column per sensor, and a second table that says where each sensor is."""

import re
from typing import NamedTuple

import numpy as np

from latentda.core.errors import InputError
from latentda.readers.names import case_label, key, split_unit
from latentda.readers.tables.columns import Table
from latentda.readers.tables.parameters import positions_in
from latentda.readers.tables.parsing import TableSource, read_table

NAME_HEADERS = ("name", "id", "channel", "column", "label", "tag")
FIELD_HEADERS = ("field", "quantity", "variable", "measures")


class Sensor(NamedTuple):
    name: str
    position: np.ndarray
    field: str


def locate_sensors(source: TableSource) -> dict[str, Sensor]:
    """The sensors of a table of positions, by the key of their names."""
    table = read_table(source, labels=NAME_HEADERS + FIELD_HEADERS)
    headers = {key(header): header for header in table.headers}
    name = table.role("sensor") or next((headers[h] for h in NAME_HEADERS if h in headers), None)
    if name is None:
        raise table.lacks("sensor column", "Add one that names each sensor as the measurements do.")
    names = table.unique_labels(name)
    if len(set(map(key, names))) < len(names):
        raise InputError(
            f"{table.source}: two sensors' names differ only in case or punctuation. Rename one."
        )
    fields = [""] * len(names)
    if field := next((headers[h] for h in FIELD_HEADERS if h in headers), None):
        labels, codes = table.labels(field, required=False)
        fields = list(labels[codes])
    return {key(row[0]): Sensor(*row) for row in zip(names, positions_in(table), fields, strict=True)}


def logger_columns(
    table: Table, headers: list[str], sensors: dict[str, Sensor], field: str | None
) -> dict[str, tuple[str, str]]:
    """The sensor and field under each header that names a sensor, as P1, P1_u and u_P1 do."""
    columns: dict[str, tuple[str, str]] = {}
    spellings: dict[str, str] = {}
    for header in headers:
        name = split_unit(header)[0]
        cuts = [(name[: cut.start()], name[cut.end() :]) for cut in re.finditer(r"[\s_.:@/-]+", name)]
        for label, measured in [(name, ""), *cuts[::-1], *(cut[::-1] for cut in cuts)]:
            if sensor := sensors.get(key(case_label(label))):
                if not (measured := measured or sensor.field or field or ""):
                    raise InputError(
                        f"{table.source}, column '{header}': which field is this? Name it like {name}_u, "
                        "or add a field column to the table of positions."
                    )
                found = sensor.name, spellings.setdefault(key(measured), measured)
                if found in columns.values():
                    raise InputError(
                        f"{table.source} has two columns for {measured} at {sensor.name}. Keep one."
                    )
                columns[header] = found
                break
    if not columns:
        raise table.lacks("column named after a sensor", "Use the names in the table of positions.")
    # P7 beside P1 to P6 is a sensor without a position, whereas a battery voltage is an extra column.
    patterns = {re.sub(r"\d+", "0", key(header)) for header in columns}
    for header in headers:
        if header not in columns and re.sub(r"\d+", "0", key(header)) in patterns:
            raise InputError(f"{table.source}, column '{header}': add this sensor to the table of positions.")
    return columns
