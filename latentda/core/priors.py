"""What a user believes about a parameter before measuring. Every prior is cut to the model's range."""

import math
from dataclasses import dataclass

from latentda.core.errors import InputError


@dataclass(frozen=True)
class Prior:
    """Bounds, and optionally a normal (`mean`, `std`) or a log-normal (`median`, `log_std`) within them."""

    low: float = -math.inf
    high: float = math.inf
    mean: float | None = None
    std: float | None = None
    median: float | None = None
    log_std: float | None = None
    """The standard deviation of the natural logarithm: 0.1 is about ±10%."""

    def __post_init__(self) -> None:
        given = {name: value for name, value in vars(self).items() if value is not None}
        if not all(isinstance(value, int | float) and value == value for value in given.values()):
            raise InputError(f"A prior takes numbers, not {given}.")
        shape = set(given) - {"low", "high"}
        if shape not in (set(), {"mean", "std"}, {"median", "log_std"}):
            raise InputError("A prior takes low and high, mean with std, or median with log_std.")
        if self.low >= self.high or any(given[name] <= 0 for name in shape - {"mean"}):
            raise InputError("A prior needs low < high, and a positive std, median and log_std.")
