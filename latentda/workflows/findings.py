"""Saying what the error model found in one case, in the user's names and units."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from latentda.checks import thresholds
from latentda.core.layout import OutputLayout
from latentda.inference.errors.systematic.kinds import LEARNT
from latentda.observing.sites import Sites

MOST_NAMED = 3
NOTABLE = 0.5
"""Of the worst channel's error. Smaller ones are mostly the fit's answer to that one."""
FAINT_DEVIATIONS = 2.0
"""Of the noise. A smooth error that stays within this is as well explained by noise with a long memory."""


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
    """How much later the readings were taken than their times say."""

    def deviations(self, differences: np.ndarray) -> np.ndarray:
        """(value,): their size beside noise and surrogate error, and zero in gaps."""
        return np.nan_to_num(abs(differences) / np.hypot(self.budget["noise"], self.budget["surrogate"]))


def findings(
    found: Found, sites: Sites, layout: OutputLayout, durations: Mapping[str, float]
) -> Iterator[str]:
    words = _Words(found, sites, layout, durations)
    if found.evidence > thresholds.FINDING_LOG_FACTOR:
        # By what each explains, beside the errors that were known.
        energy = {source: np.sum(found.deviations(added) ** 2) for source, added in found.added.items()}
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
        match source:
            case "offset" | "gain" | "drift":
                return self._by_channel(source)
            case "clock":
                return self._clock()
            case "position":
                return f"The sensors' positions look wrong by about {self._amount(self._size(source), 'x')}."
            case "relative noise":
                return (
                    f"The noise grows with the value, by about {_rounded(100 * self._size(source))}% of it."
                )
            case "correlated noise":
                return (
                    f"The noise is correlated over a time of about {self._amount(self._duration(), 'time')}."
                )
            case "further noise":
                return self._understated_noise()
        return self._simulator()

    def mismatched_numbers(self) -> Iterator[str]:
        """A number has no pattern to tell its error by, so it is enough that it is far off."""
        found, numbers = self.found, self.layout.is_number(self.sites.outputs) & (not self.sites.derived)
        z = found.deviations(found.residual) * numbers
        for value in np.argsort(-z)[:MOST_NAMED]:
            if z[value] > thresholds.FINDING_DEVIATIONS:
                yield (
                    f"{self._name(value)} reads {self._high_or_low(found.residual[value], value)} beside "
                    f"the best fit, {_rounded(z[value])} times what noise and surrogate error explain."
                )

    def _clock(self) -> str:
        shift = self.found.clock_shift
        way, mend = ("behind", "add that to") if shift > 0 else ("ahead of", "take that from")
        amount = self._amount(abs(shift), "time")
        return f"The clock looks {amount} {way} the simulation's: {mend} the readings' times."

    def _understated_noise(self) -> str:
        """With all sources that scatter, since the fit may have moved the stated noise to another."""
        budget, outputs = self.found.budget, self.sites.outputs
        variance = sum(
            budget[name] ** 2 for name in ("noise", "further noise", "correlated noise") if name in budget
        )
        value = int(self.found.deviations(budget["further noise"]).argmax())
        size = np.sqrt(np.nanmean(np.where(outputs == outputs[value], variance, np.nan)))
        output = self._output(value)
        whose = f" for {output}" if np.ptp(outputs) else ""
        return f"The noise is larger than stated: about {self._amount(size, output)}{whose}."

    def _by_channel(self, source: str) -> str:
        added, channels = self.found.added[source], self.sites.channels()
        size = self.found.deviations(added)
        peaks = np.lexsort([size, channels])[np.bincount(channels).cumsum() - 1]  # each channel's largest
        worst = peaks[np.argsort(-size[peaks])]
        worst = worst[size[worst] >= NOTABLE * size.max()]
        verb = "drifts until it reads" if source == "drift" else "reads"
        phrases = [
            f"{self._name(value)} {verb} "
            + (
                self._gain(value, peaks[size[peaks] > 0])
                if source == "gain"
                else self._high_or_low(added[value], value)
            )
            for value in worst[:MOST_NAMED]
        ]
        more = f"; and {len(worst) - MOST_NAMED:,} more by less" if len(worst) > MOST_NAMED else ""
        return "; ".join(phrases) + more + "."

    def _gain(self, value: int, peaks: np.ndarray) -> str:
        """Beside the typical channel's where it stands out from that, because the fit takes up their mean."""
        added, predicted = self.found.added["gain"], self.found.predicted
        gain, typical = added[value] / predicted[value], np.median(added[peaks] / predicted[peaks])
        if len(peaks) >= thresholds.FEWEST_SENSORS and abs(typical) < NOTABLE * abs(gain):
            gain = (1 + gain) / (1 + typical) - 1
        return f"{_rounded(100 * abs(gain))}% {'high' if gain > 0 else 'low'}"

    def _simulator(self) -> str:
        added, sites = self.found.added["simulator"], self.sites
        size = self.found.deviations(added)
        value = int(size.argmax())
        same = (sites.outputs == sites.outputs[value]) & (size > 0)
        share = np.sqrt(np.mean(added[same] ** 2) / np.mean(self.found.predicted[same] ** 2))
        timed = self.layout.times is not None and not self.layout.is_number(sites.outputs[value])
        when = f" near time {self._amount(sites.times[value], 'time', 3)}" if timed else ""
        rival = ", or the noise wanders slowly" if timed and size[value] < FAINT_DEVIATIONS else ""
        return (
            f"The simulator is off by about {_rounded(100 * share)}%{rival}. "
            f"It shows most for {self._name(value)}{when}, "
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

    def _output(self, value: int) -> str:
        return "" if self.sites.derived else self.layout.outputs[self.sites.outputs[value]]

    def _high_or_low(self, difference: float, value: int) -> str:
        return f"{self._amount(abs(difference), self._output(value))} {'high' if difference > 0 else 'low'}"

    def _amount(self, size: float, quantity: str, digits: int = 2) -> str:
        return f"{_rounded(size, digits)} {self.layout.units.get(quantity, '')}".rstrip()


def _rounded(number: float, digits: int = 2) -> str:
    """As 120, where the format alone would give 1.2e+02."""
    return f"{float(f'{number:.{digits}g}'):g}"
