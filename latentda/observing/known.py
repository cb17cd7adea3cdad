"""Given parameter values, lined up with the cases of some observations."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentda.core.errors import InputError
from latentda.core.observations import Observations
from latentda.core.units import require_same_units
from latentda.emulation.model import Model
from latentda.observing.matching import Columns
from latentda.readers.tables.parameters import ParameterTable, read_parameter_table

KnownValues: TypeAlias = Mapping[str, ArrayLike] | pd.DataFrame | str | Path


def read_parameters(source: pd.DataFrame | str | Path, model: Model) -> ParameterTable:
    """The columns of a table that are parameters of the model."""
    table = read_parameter_table(source, [*model.space.names, *model.space.fixed])
    require_same_units(table.units, model.layout.units, table.source)
    return table


def known_by_case(
    given: KnownValues | None, model: Model, cases: tuple[str, ...], where: str
) -> dict[str, np.ndarray]:
    """A table's rows are matched to the cases by its case column or, if the cases are numbered, in order."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        table = read_parameters(given, model)
        given, where = table.values, table.source
        # Measurements with no case column are the one case "0", whatever a one-row table calls it.
        if table.cases is not None and not (cases == ("0",) and len(table.cases) == 1):
            rows = {case: row for row, case in enumerate(table.cases)}
            if missing := [case for case in cases if case not in rows]:
                raise InputError(f"{where} has no row for case {missing[0]} of the observations. Add one.")
            given = {name: column[[rows[case] for case in cases]] for name, column in table.values.items()}
        elif (
            table.cases is None and 1 < len(next(iter(given.values()))) == len(cases) and not _numbered(cases)
        ):
            raise InputError(
                f"{where} has no case column, so its rows cannot be matched to the cases "
                f"{', '.join(cases[:2])}, … of the observations. Add a column `case`."
            )
    values = model.space.check(given, where)
    for name, column in values.items():
        if len(column) not in (1, len(cases)):
            raise InputError(
                f"{where} has {len(column)} values of {name} for {len(cases)} cases. "
                "Give one, or one for each case."
            )
    return {name: np.resize(column, len(cases)) for name, column in values.items()}


def known_in_columns(observations: Observations, columns: Columns, model: Model) -> dict[str, np.ndarray]:
    """By case, the parameters that a table of measurements has a column for."""
    values = {}
    for name, column in columns.parameters.items():
        if any(one.below is not None and one.below[:, column].any() for one in observations.readings):
            raise InputError(
                f"{observations.source}: the parameter {name} has a limit for a value. Give a number, or "
                "remove the column and bound it with a prior."
            )
        given = [
            np.unique(each[~np.isnan(each)])
            for each in (one.values[:, column] for one in observations.readings)
        ]
        if not any(map(len, given)):
            continue
        for case, distinct in zip(observations.cases, given, strict=True):
            if len(distinct) != 1:
                found = f"the values {distinct[0]:g} and {distinct[1]:g}" if len(distinct) else "no value"
                raise InputError(
                    f"{observations.source}: the parameter {name} has {found} in case {case}. Give it one "
                    "value in each case, with a column `case` to tell experiments apart, or remove it."
                )
        values[name] = np.concatenate(given)
    return model.space.check(values, observations.source)


def _numbered(cases: tuple[str, ...]) -> bool:
    return any(cases == tuple(str(first + n) for n in range(len(cases))) for first in (0, 1))
