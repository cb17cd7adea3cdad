"""The values of a group of cases with what is stated of their noise, and their averages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from latentda.core.noise import NoiseLaw


@dataclass(frozen=True, eq=False)
class ValueTable:
    """All but the last are (case, value), and as in `Measured`."""

    values: np.ndarray
    stated: np.ndarray
    unstated: np.ndarray
    relative: np.ndarray
    below: np.ndarray
    limit: np.ndarray
    averaged: np.ndarray  # (value,)

    @classmethod
    def gaussian(cls, values: np.ndarray, noise_std: np.ndarray) -> "ValueTable":
        """NaN is a gap in `values`, and unstated in `noise_std`."""
        gaps, nothing = np.isnan(values), np.zeros(values.shape)
        stated, unstated = np.where(gaps, np.inf, np.nan_to_num(noise_std) ** 2), np.isnan(noise_std) & ~gaps
        return cls(
            np.nan_to_num(values),
            stated,
            unstated + nothing,
            nothing,
            nothing > 0,
            nothing - np.inf,
            np.ones(values.shape[1]),
        )

    @classmethod
    def stacked(cls, cases: Sequence["ValueTable"]) -> "ValueTable":
        rows = {
            name: np.vstack([getattr(each, name) for each in cases])
            for name in vars(cases[0])
            if name != "averaged"
        }
        return cls(**rows, averaged=cases[0].averaged)

    def with_limits(self, below: np.ndarray, outputs: np.ndarray) -> "ValueTable":
        """Of one case. An output's detection limit is the highest that any of its readings is below."""
        limits = np.full(outputs.max() + 1, -np.inf)
        np.maximum.at(limits, outputs[below], self.values[0, below])
        return replace(self, below=below[None], limit=limits[outputs][None])

    def average(self, bins: np.ndarray, law: NoiseLaw) -> "ValueTable":
        """Of one case. A censored reading enters an average as somewhere between zero and its limit."""
        counts = np.bincount(bins)
        if len(counts) == len(bins):
            return self

        def mean(values: np.ndarray) -> np.ndarray:
            return np.bincount(bins, values[0])[None] / counts

        values, logarithmic = (
            np.where(self.below, self.values / 2, self.values),
            law.distribution == "lognormal",
        )
        # Such guesses all err alike, so they must not average out.
        stated = self.stated + self.below * (1 if logarithmic else values**2) * counts[bins]
        if logarithmic:  # the mean of log-normal readings lies above their median
            values = values * np.exp(-np.nan_to_num(self.stated + self.relative, posinf=0) / 2)
        plain = ValueTable.gaussian(mean(values), np.zeros(len(counts)))
        variances = {"stated": stated, "unstated": self.unstated, "relative": self.relative}
        return replace(
            plain, **{name: mean(each) / counts for name, each in variances.items()}, averaged=counts
        )
