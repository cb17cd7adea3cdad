"""Every limit that decides a verdict, with its reason.

Limits on residuals are the larger of a fixed one, which plain Gaussian noise stays within, and a margin over
the worst that rehearsal saw. `make bench-imperfect` measures how often sound data are flagged, and
docs/performance.md has the rates.
"""

from typing import NamedTuple


class Limit(NamedTuple):
    fixed: float
    margin: float
    """A factor on the rehearsed worst."""

    def given(self, worst: float) -> float:
        return max(self.fixed, self.margin * worst)


REHEARSED_QUANTILE = 0.99
"""The rehearsed worst. A higher quantile of some hundred trials would be mostly chance."""

# broken_sensor
WILD_CHANNEL = Limit(3.6, 1.15)
"""Standard deviations by which all of one channel's residuals are too large."""
WILD_VALUE = Limit(7.0, 2.0)
"""Standard deviations of one residual. Gaussian noise gets there once in 10¹¹ values."""
MOST_BROKEN_SHARE = 0.15
"""If more of the sensors disagree, the model is at fault sooner than they."""
FEWEST_SENSORS = 3
"""Of two that disagree, neither can be blamed."""

# misfit
MISFIT_SHARE = 0.4
"""Of the signal. A slightly wrong sensor or simulator leaves less; another flow or unit, about all."""
MISFIT_VARIANCES = 6.0
"""Of noise and surrogate error. Only residuals beyond this count. Offsets of two deviations leave 5."""
PATTERN_LIMITS, PATTERN_MARGIN = (4.5, 12.0), 1.6
"""For each of `patterns`: standard deviations, and -2 log likelihood ratio."""
VAST_NOISE, FEW_VALUES = 3.0, 30
"""Where an output's values are too few to show a pattern, its noise may be this many times its spread."""

# outside_range
OVERSHOOT = 2.5
"""Standard deviations past a bound. A truth right on the bound gets there 0.6% of the time."""
NEAR_BOUND = 3.0
"""Standard deviations. An estimate farther from a bound was not stopped by it."""

# ambiguous
RIVAL_HANDICAP = 6.0
"""In -2 log posterior: odds of 20 to 1."""
RIVAL_DISTANCE = 4.0
"""Standard deviations. A nearer minimum is part of the same solution."""
NEGLIGIBLE_DISTANCE = 0.02
"""A share of the range, added to both distances, below which a surrogate's ripples decide."""

# undetermined
LOOSE_WIDTH, TIED_WIDTH = 0.5, 0.2
"""How wide a posterior may be, beside a flat prior on the range: for one unknown, and for tied ones."""
TIED_GAIN = 3.0
"""An unknown is tied to others if it would be this many times better known were they given."""
TIED_CORRELATION = 0.8

# Findings, which leave the status as it is
FINDING_LOG_FACTOR = 4.0
"""Of the evidence for a systematic error. With less, it is counted but not announced."""
FINDING_SHARE = 0.25
"""Of all that systematic errors explain. A source with less may be standing in for another."""
FINDING_DEVIATIONS = 4.0
"""Of a single number from its fit."""
