"""Finding results among scalars that are all said to be parameters.

The parameters of a design vary independently, and a result is a function of them.
"""

from collections.abc import Collection, Mapping

import numpy as np

from latentda.core.smoothing import leave_one_out

FEWEST_RUNS = 8
MOST_RUNS = 128
"""Enough to learn a smooth function of a dozen parameters, in a moment."""
LEADING = 6
"""A result mostly follows a few parameters, and the rest blur the fit. So many are also tried alone."""
RUNS_PER_SCALAR = 2
"""With fewer, anything can be fitted to anything."""
FUNCTION_ERROR = 0.2
"""A function is predicted to this share of its standard deviation, even with kinks and a dozen parameters."""
ERROR_PER_RUN = 0.004
"""The error allowed for each run, where there are so few that chance would reach `FUNCTION_ERROR`."""
GAIN_OVER_LINE = 2.0
"""A function is predicted this many times better than by a straight line in one other scalar."""
COMPANION_ERROR = 0.7
"""Once there is one result, a scalar that is predicted this well is named with it."""
TIE_ERROR = 1e-3
"""What rounding leaves of an exact relation, as a share of the standard deviation."""
SUM_ERROR = 0.1
"""The same for fractions, which are often written with two digits."""
CORRELATION = 0.3
CHANCE_CORRELATION = 3.0
"""Two parameters of a design correlate by less than `CORRELATION`, or than this over √runs."""


def find_results(scalars: Mapping[str, np.ndarray], suspects: Collection[str]) -> list[str]:
    """Those of the `suspects` that are functions of the other scalars."""
    columns = _sample(scalars)
    count = len(next(iter(columns.values()), ()))
    if not suspects or count < max(FEWEST_RUNS, RUNS_PER_SCALAR * len(columns)):
        return []
    columns = _without_ties(columns, suspects)
    design = _independent(columns, suspects)

    def others(name: str) -> list[np.ndarray]:
        return [columns[other] for other in design if other != name]

    def is_function(name: str) -> bool:
        return name in suspects and bool(others(name)) and _is_function(columns[name], others(name))

    # Where c = a + b, also a = c - b, so the likeliest result goes first and the rest are tried again.
    while functions := list(filter(is_function, design)):
        design.remove(max(functions, key=lambda name: _likeness_to_result(name, columns)))
    outside = [name for name in columns if name in suspects and name not in design]
    if not any(map(is_function, outside)):
        return []
    return [name for name in outside if _smooth_error(columns[name], others(name)) < COMPANION_ERROR]


def _sample(scalars: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The scalars that vary, in some distinct runs whose values are all there and can be squared."""
    runs = np.stack(list(scalars.values()), -1)
    runs = np.unique(runs[(abs(runs) < 1e100).all(1)], axis=0)
    runs = np.random.default_rng(0).permutation(runs)[:MOST_RUNS]
    return {name: v for name, v in zip(scalars, runs.T, strict=True) if len(np.unique(v)) > 1}


def _scales(values: np.ndarray) -> np.ndarray:
    """The values and, if they have one sign, their logarithms, standardised, as (run, scale)."""
    one_sign = (values > 0).all() or (values < 0).all()
    scales = np.stack([values, np.log(abs(values))] if one_sign else [values], -1)
    return (scales - scales.mean(0)) / np.maximum(scales.std(0), np.finfo(float).tiny)


def _unevenness(scales: np.ndarray) -> np.ndarray:
    """For each scale, the Kolmogorov distance of the values from an even spread."""
    shares = (np.sort(scales, 0) - scales.min(0)) / np.maximum(np.ptp(scales, axis=0), np.finfo(float).tiny)
    return abs(shares - np.linspace(0, 1, len(scales))[:, None]).max(0)


def _on_even_scale(values: np.ndarray) -> np.ndarray:
    scales = _scales(values)
    return scales[:, _unevenness(scales).argmin()]


def _line_error(first: np.ndarray, second: np.ndarray) -> float:
    """What the best straight line, on linear or logarithmic axes, leaves unexplained."""
    correlation = abs(_scales(first).T @ _scales(second)).max() / len(first)
    return float(np.sqrt(max(1 - correlation**2, 0)))


def _without_ties(columns: dict[str, np.ndarray], suspects: Collection[str]) -> dict[str, np.ndarray]:
    """Without the scalars that a design derives: one tied to another, and the last of a set of fractions."""
    kept: dict[str, np.ndarray] = {}
    for name in sorted(columns, key=lambda name: name in suspects):
        values, others = columns[name], list(kept.values())
        tied = any(_line_error(values, other) < TIE_ERROR for other in others)
        if not tied and not _completes_a_sum(values, others):
            kept[name] = values
    return kept


def _completes_a_sum(values: np.ndarray, others: list[np.ndarray]) -> bool:
    """Whether it is a constant less some of the `others`."""
    if not others:
        return False
    centred = np.stack(others, -1) - np.mean(others, -1)
    weights = np.linalg.lstsq(centred, values.mean() - values)[0]
    return bool((values + centred @ (weights > 0.5)).std() < SUM_ERROR * values.std())


def _independent(columns: dict[str, np.ndarray], suspects: Collection[str]) -> list[str]:
    """The scalars that look like a design, once one of each correlated pair is set aside."""
    names = list(columns)
    points = np.stack([_on_even_scale(values) for values in columns.values()], -1)
    correlations = np.triu(abs(points.T @ points) / len(points), 1)
    limit, aside = max(CORRELATION, CHANCE_CORRELATION / np.sqrt(len(points))), set()
    while correlations.max() > limit:
        pair = [names[index] for index in np.unravel_index(correlations.argmax(), correlations.shape)]
        name = max(pair, key=lambda name: (name in suspects, _likeness_to_result(name, columns)))
        correlations[names.index(name)] = correlations[:, names.index(name)] = 0
        aside.add(name)
    return [name for name in names if name not in aside]


def _likeness_to_result(name: str, columns: dict[str, np.ndarray]) -> float:
    """A result correlates with many scalars, and is not spread evenly as a sampled parameter is."""
    own = _on_even_scale(columns[name])
    shared = np.mean([(own @ _on_even_scale(other) / len(own)) ** 2 for other in columns.values()])
    return float(shared + _unevenness(own[:, None])[0])


def _is_function(values: np.ndarray, design: list[np.ndarray]) -> bool:
    """Whether the `design` predicts the values, and far better than a noisy correlation would explain."""
    error = _smooth_error(values, design)
    limit = min(FUNCTION_ERROR, ERROR_PER_RUN * len(values))
    return error <= limit and GAIN_OVER_LINE * error < min(_line_error(values, other) for other in design)


def _smooth_error(values: np.ndarray, design: list[np.ndarray]) -> float:
    """The leave-one-out error of a smooth fit, as a share of the standard deviation."""
    points, targets = np.stack([_on_even_scale(other) for other in design], -1), _scales(values)
    closest = np.argsort([_line_error(values, other) for other in design])
    subsets = [closest[:count] for count in {min(LEADING, len(design)), len(design)}]
    errors = [leave_one_out(points[:, subset], targets) - targets for subset in subsets]
    return float(np.sqrt(np.square(errors).mean(1)).min())
