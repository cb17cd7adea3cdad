"""What users state of their noise and of their sensors' systematic errors."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from latentda.core.errors import InputError, require_known

NoiseStd: TypeAlias = float | str | Mapping[str, float | str] | None
"""A standard deviation, or a share such as "5%": one for all outputs, one each, or None to estimate it."""
Tolerance: TypeAlias = Mapping[str, float | str | Mapping[str, float | str]]
"""Standard deviations of systematic errors by kind: one for all outputs, or one each."""

DISTRIBUTIONS = "normal", "lognormal", "poisson", "binomial"
TOLERANCES = "offset", "gain", "position", "clock", "common_offset", "common_gain"


class Deviation(NamedTuple):
    absolute: float
    relative: float

    @classmethod
    def of(cls, given: object, setting: str = "noise_std") -> "Deviation":
        percentage = re.fullmatch(r"\s*(\d*[.,]?\d+)\s*%\s*", given) if isinstance(given, str) else None
        if percentage:
            return cls(0.0, float(percentage[1].replace(",", ".")) / 100)
        if isinstance(given, int | float | np.number) and 0 <= given < math.inf:
            return cls(float(given), 0.0)
        raise InputError(
            f"{setting} is {given!r}: give a standard deviation of zero or more, in the output's units or as "
            "a share such as 5%."
        )


@dataclass(frozen=True)
class NoiseLaw:
    distribution: str = "normal"
    trials: int | None = None
    """Of a binomial count."""

    def __post_init__(self) -> None:
        require_known("distribution", [self.distribution], DISTRIBUTIONS)
        if (self.distribution == "binomial") != (
            isinstance(self.trials, int | np.integer) and self.trials > 0
        ):
            raise InputError("distribution=binomial needs trials, a whole number above 0. No other takes it.")

    @property
    def is_count(self) -> bool:
        return self.distribution in ("poisson", "binomial")

    def impossible(self, values: np.ndarray) -> tuple[np.ndarray, str]:
        """Which `values` cannot be readings, and what readings must be."""
        if self.distribution == "lognormal":
            return values <= 0, "above zero. Write one below a detection limit as <0.01"
        wrong = self.is_count & ((values < 0) | (values > (self.trials or math.inf)) | (values % 1 > 0))
        return wrong, "whole counts" + (f" from 0 to {self.trials}" if self.trials else ", never negative")


def check_noise_std(noise_std: NoiseStd) -> None:
    for given in (
        noise_std.values() if isinstance(noise_std, Mapping) else [0 if noise_std is None else noise_std]
    ):
        Deviation.of(given)


def check_tolerance(tolerance: Tolerance) -> None:
    if not isinstance(tolerance, Mapping):
        raise InputError(f"tolerance is {tolerance!r}. Name its kinds, as in {{gain:0.02,offset:0.01}}.")
    require_known("kind", tolerance, TOLERANCES, "tolerance")
    for kind, given in tolerance.items():
        for each in given.values() if isinstance(given, Mapping) else [given]:
            if Deviation.of(each, f"tolerance.{kind}").relative and not kind.endswith("gain"):
                raise InputError(f"tolerance.{kind} is {each}, but only a gain is a share. Give it in units.")
