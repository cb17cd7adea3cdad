"""The parameter values at which a campaign runs its simulator."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from latentda.core.errors import InputError, require_known
from latentda.simulation.settings import Range

Design = dict[str, np.ndarray]
"""Each parameter's value in each case."""


def check_ranges(ranges: Mapping[str, Range]) -> None:
    if not ranges:
        raise InputError("flow.ranges is empty. Give each parameter a low and a high value.")
    for name, span in ranges.items():
        if not -np.inf < span.low <= span.high < np.inf:
            raise InputError(
                f"flow.ranges.{name} runs from {span.low} to {span.high}. Give finite values, low first."
            )
        if span.log and span.low <= 0:
            raise InputError(f"flow.ranges.{name} is logarithmic, so its low value must be above 0.")


def sobol_design(
    ranges: Mapping[str, Range], cases: int, seed: int, done: Mapping[str, np.ndarray] | None = None
) -> Design:
    """The first points of a scrambled Sobol sequence, passing over any that are already `done`."""
    from scipy.stats import qmc

    if cases < 1 or seed < 0:
        raise InputError(f"cases is {cases} and seed is {seed}: give at least 1 case and a seed from 0.")
    old = np.stack([done[name] for name in ranges], -1) if done else np.empty((0, len(ranges)))
    # The keyword `rng` would scramble differently from `seed`, and so change every published design.
    unit = qmc.Sobol(len(ranges), seed=seed).random_base2((cases + len(old) - 1).bit_length())
    columns = [
        span.low * (span.high / span.low) ** share if span.log else span.low + (span.high - span.low) * share
        for span, share in zip(ranges.values(), unit.T, strict=True)
    ]
    seen = {tuple(row) for row in old.astype("f4")}  # a file may hold its parameters in single precision
    fresh = np.array([row for row in np.stack(columns, -1) if tuple(row.astype("f4")) not in seen])
    if len(fresh) < cases:
        raise InputError("flow.ranges holds no points beyond those already run. Widen a range.")
    return dict(zip(ranges, fresh[:cases].T, strict=True))


def given_design(ranges: Mapping[str, Range], points: Mapping[str, ArrayLike]) -> Design:
    """The user's points, which may lie outside the ranges. A fixed parameter may be left out."""
    require_known("parameter", points, ranges, "points")
    fixed = {name: span.low for name, span in ranges.items() if span.low == span.high}
    values = {**fixed, **points}
    if missing := [name for name in ranges if name not in values]:
        raise InputError(f"points has no values for {', '.join(missing)}. Give every parameter of the flow.")
    try:
        table = np.array(np.broadcast_arrays(*(np.atleast_1d(values[name]) for name in ranges)), float)
    except ValueError as error:
        raise InputError("points must give each parameter one number, or one for each case.") from error
    if table.ndim != 2 or not table.size or not np.isfinite(table).all():
        raise InputError("points must give each parameter a flat, non-empty list of finite numbers.")
    return dict(zip(ranges, table, strict=True))
