"""Telling whether two spellings of a unit certainly differ. Nothing is ever converted."""

import re
from collections.abc import Mapping

from latentda.core.errors import InputError


def require_same_units(given: Mapping[str, str], expected: Mapping[str, str], source: str) -> None:
    """Refuse a stated unit that is not the model's. What Pint cannot read may be a remark, and passes."""
    for name, unit in given.items():
        if name in expected and _differ(unit, expected[name]):
            raise InputError(
                f"{source}: {name} is in {unit}, but the model's is in {expected[name]}. Convert the values."
            )


def _differ(first: str, second: str) -> bool:
    (first, *origin), (second, *other_origin) = (re.split(r"\s+since\s+", unit) for unit in (first, second))
    if origin and other_origin and _moment(origin[0]) != _moment(other_origin[0]):
        return True
    first, second = _with_powers(first), _with_powers(second)
    if first == second:
        return False
    import pint  # slow to start, and rarely needed

    registry = pint.get_application_registry()
    try:
        quantities = [registry.Quantity(1.0, unit) for unit in (first, second)]
    except Exception:  # Pint's parser raises errors of many types
        return False
    return not quantities[0].is_compatible_with(second) or abs(quantities[0].m_as(second) - 1) > 1e-9


def _moment(origin: str) -> object:
    """The origin of a clock such as 'hours since 2020-03-01', as text if it is no date."""
    import pandas as pd

    moment = pd.to_datetime(origin, errors="coerce", utc=True)
    return origin if pd.isna(moment) else moment


def _with_powers(unit: str) -> str:
    """'m/s', 'm s-1' and 'm s^-1' as 'm s**-1'."""
    unit = re.sub(r"(?<=[^\W\d])\^?(-?\d+)", r"**\1", unit.strip())
    return re.sub(r"\s*/\s*([^\W\d]+)(?:\*\*(\d+))?$", lambda last: f" {last[1]}**-{last[2] or 1}", unit)
