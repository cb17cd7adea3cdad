"""What the kinds of error need to know of one experiment's sensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Geometry:
    """Systematic errors are slow, so they are learnt from a bounded number of bins of neighbouring values."""

    bins: Tensor  # (value,)
    correlations: Mapping[str, Tensor]
    """(bin, bin) for each kind of correlation that these sensors can have."""
    distinct: frozenset[str]
    """The correlations that differ from independence, without which their kinds could not be told apart."""
    durations: Mapping[str, float]
    """Of the correlations that fade in time."""
    channels: Tensor  # (value,)
    ramp: Tensor  # (value,): from 0 at the first time to 1 at the last
    slopes: Callable[[Tensor, Tensor], Tensor]
    """From parameters (row, parameter) and their values, to (row, time and then each axis, value)."""

    @property
    def bin_count(self) -> int:
        return len(self.correlations["all"])
