"""Saying what the error model found in one case, in the user's names and units."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from latentda.checks import thresholds
from latentda.core.layout import OutputLayout
from latentda.inference.errors.systematic.kinds import LEARNT
from latentda.observing.sites import Sites

MOST_NAMED = 3


@dataclass(frozen=True, eq=False)
class Found:
    residual: np.ndarray  # (value,): reading − fit; NaN in gaps and for outliers
    predicted: np.ndarray
    budget: Mapping[str, np.ndarray]
    added: Mapping[str, np.ndarray]
    variances: Mapping[str, np.ndarray]
    """By the name of each kind."""
    evidence: float
    clock_shift: float


def findings(
    found: Found, sites: Sites, layout: OutputLayout, durations: Mapping[str, float]
) -> Iterator[str]:
    words = _Words(found, sites, layout, durations)
    if found.evidence > thresholds.FINDING_LOG_FACTOR:
        known = found.budget["noise"] ** 2 + found.budget["surrogate"] ** 2
        # By what each explains, beside the errors that were known.
        energy = {source: np.nansum(added**2 / known) for source, added in found.added.items()}
        for source in sorted(energy, key=energy.__getitem__, reverse=True):
            if energy[source] > thresholds.FINDING_SHARE * sum(energy.values()):
                yield words.about(source)
    yield from words.mismatched_numbers()


@dataclass(frozen=True, eq=False)
class _Words:
    found: Found
    sites: Sites
    layout: OutputLayout
    durations: Mapping[str, float]

    def about(self, source: str) -> str:
        if source in ("offset", "gain", "drift"):
            return self._by_channel(source)
        if source == "clock":
            shift = self.found.clock_shift
            amount, way = self._amount(abs(shift), "time"), "later" if shift > 0 else "earlier"
            return f"The clock is off: the readings look {amount} {way} than their times say."
        if source == "position":
            return f"The sensors' positions look wrong by about {self._amount(self._size(source), 'x')}."
        if source == "relative noise":
            return f"The noise grows with the value, by about {100 * self._size(source):.2g}% of it."
        if source == "correlated noise":
            return f"The noise is correlated over about {self._amount(self._duration(), 'time')}."
        if source == "further noise":
            budget = self.found.budget
            ratio = np.nanmedian(
                np.sqrt(1 + budget[source] ** 2 / (budget["noise"] ** 2 + budget["surrogate"] ** 2))
            )
            return f"The readings scatter about {ratio:.2g} times as much as their noise explains."
        return self._simulator()

    def mismatched_numbers(self) -> Iterator[str]:
        """A number has no pattern to tell its error by, so it is enough that it is far off."""
        found, numbers = self.found, self.layout.is_number(self.sites.outputs) & (not self.sites.derived)
        z = (
            np.nan_to_num(abs(found.residual) / np.hypot(found.budget["noise"], found.budget["surrogate"]))
            * numbers
        )
        for value in np.argsort(-z)[:MOST_NAMED]:
            if z[value] > thresholds.FINDING_DEVIATIONS:
                yield (
                    f"{self._name(value)} reads {self._high_or_low(found.residual[value], value)} beside "
                    f"the best fit, {z[value]:.2g} times what noise and surrogate error explain."
                )

    def _by_channel(self, source: str) -> str:
        added, channels = self.found.added[source], self.sites.channels()
        size = np.nan_to_num(
            abs(added) / np.hypot(self.found.budget["noise"], self.found.budget["surrogate"])
        )
        peaks = np.lexsort([size, channels])[np.bincount(channels).cumsum() - 1]  # each channel's largest
        phrases, verb = [], "drifts until it reads" if source == "drift" else "reads"
        for value in peaks[np.argsort(-size[peaks])[:MOST_NAMED]]:
            if size[value] >= size.max() / 2:
                amount = self._high_or_low(added[value], value)
                if source == "gain":
                    gain = added[value] / self.found.predicted[value]
                    amount = f"{100 * abs(gain):.2g}% {'high' if gain > 0 else 'low'}"
                phrases.append(f"{self._name(value)} {verb} {amount}")
        return "; ".join(phrases) + "."

    def _simulator(self) -> str:
        added, sites = self.found.added["simulator"], self.sites
        value = int(
            np.nanargmax(abs(added) / np.hypot(self.found.budget["noise"], self.found.budget["surrogate"]))
        )
        same = sites.outputs == sites.outputs[value]
        share = np.sqrt(np.mean(added[same] ** 2) / np.mean(self.found.predicted[same] ** 2))
        timed = self.layout.times is not None and not self.layout.is_number(sites.outputs[value])
        when = f" near time {self._amount(sites.times[value], 'time', 3)}" if timed else ""
        return (
            f"The simulator is off by about {100 * share:.2g}%. It shows most for {self._name(value)}{when}, "
            f"where the readings are {self._high_or_low(added[value], value)}."
        )

    def _size(self, source: str) -> float:
        return float(
            np.sqrt(
                sum(self.found.variances.get(kind.name, 0) for kind in LEARNT if kind.source == source)
            ).sum()
        )

    def _duration(self) -> float:
        kinds = [
            kind
            for kind in LEARNT
            if kind.correlation in self.durations and kind.name in self.found.variances
        ]
        weights = np.concatenate([self.found.variances[kind.name] for kind in kinds])
        return float(
            np.exp(np.average(np.log([self.durations[kind.correlation] for kind in kinds]), weights=weights))
        )

    def _name(self, value: int) -> str:
        return self.sites.describe(value, self.layout)

    def _high_or_low(self, difference: float, value: int) -> str:
        output = "" if self.sites.derived else self.layout.outputs[self.sites.outputs[value]]
        return f"{self._amount(abs(difference), output)} {'high' if difference > 0 else 'low'}"

    def _amount(self, size: float, quantity: str, digits: int = 2) -> str:
        return f"{float(f'{size:.{digits}g}'):g} {self.layout.units.get(quantity, '')}".rstrip()
