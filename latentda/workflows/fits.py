"""Each case's share of an analysis: its values, their fit, and the errors that were found in them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from latentda.core.parameters import from_unit
from latentda.inference.analysis import Analysis
from latentda.inference.errors.systematic.kinds import LEARNT, SOURCES
from latentda.observing.groups import Group
from latentda.observing.sites import Sites
from latentda.workflows.findings import Found, findings
from latentda.workflows.posing import Posed
from latentda.workflows.request import Request
from latentda.workflows.traces import Trace

INDEPENDENT = "further noise", "relative noise"
NOISES = *INDEPENDENT, "correlated noise"
STORED_LOG_FACTOR = 3.0
"""With less evidence, the simulator's error is counted in the estimate but left out of forecasts."""


@dataclass(frozen=True, eq=False)
class Fit:
    """One case's values, after any averaging, beside the calibrated model's."""

    sites: Sites
    observed: np.ndarray  # (value,), NaN in gaps
    predicted: np.ndarray
    error_std: np.ndarray  # of all errors together
    costs: np.ndarray  # (iteration,)
    noise_std: dict[str, float]
    """For the outputs whose noise was estimated."""
    budget: Mapping[str, np.ndarray]
    """Each value's standard deviation from `noise`, `surrogate`, and each systematic source that counts."""
    systematic: Mapping[str, np.ndarray]
    """What each of those sources is estimated to have added to each reading."""
    findings: tuple[str, ...]
    """The same in words, where the evidence is clear."""
    gain_shift: np.ndarray
    """(control,): what readings that were all 1% too high would have added to the estimate."""
    trace: Trace | None


def fits_of(request: Request, posed: Posed, analysis: Analysis) -> Iterator[Fit]:
    task, systematic, layout = posed.task, analysis.systematic, request.model.layout
    outputs = ("the values",) if posed.groups[0].sites.derived else layout.outputs
    costs, noise_std = analysis.solution.costs.cpu().numpy(), analysis.noise_std.cpu().numpy()
    sizes, evidence, shifts = (
        each.cpu().numpy()
        for each in (systematic.used.variances, systematic.sizes.evidence, systematic.clock_shift)
    )
    gain_shifts = iter(_gain_shifts(request, posed, analysis))
    vectors = (
        analysis.predicted,
        analysis.observed,
        analysis.variance,
        analysis.noise,
        analysis.trusted,
        systematic.level,
    )
    terms = zip(
        *map(task.split, (torch.stack(vectors, 1), systematic.estimates, systematic.deviations)), strict=True
    )
    for index, (group, term) in enumerate(zip(posed.groups, terms, strict=True)):
        geometry = task.instruments.geometries[index] if task.instruments.geometries else None
        bins = None if geometry is None or group.sites.derived else geometry.bins.cpu().numpy()
        centres = None if bins is None else group.sites.averaged(bins)
        readings = np.where(np.isfinite(group.table.stated), group.table.values, np.nan)
        for row, (vector, estimates, deviations) in enumerate(
            zip(*(each.cpu().numpy() for each in term), strict=True)
        ):
            problem = row * len(posed.cases) // len(readings)
            predicted, observed, variance, noise, trusted, level = vector
            counted = np.flatnonzero(deviations.any(1))
            budget = _budget(variance, noise, {SOURCES[n]: deviations[n] for n in counted})
            added = {SOURCES[n]: estimates[n] for n in counted}
            variances = {
                kind.name: sizes[problem, n, None] for n, kind in enumerate(LEARNT) if sizes[problem, n] > 0
            }
            residual = np.where((trusted > 0) & ~group.table.below[row], observed - predicted, np.nan)
            found = Found(
                residual,
                predicted,
                budget,
                added,
                variances,
                float(evidence[problem]),
                float(shifts[problem]),
            )
            yield Fit(
                group.sites,
                readings[row],
                predicted,
                np.sqrt(variance),
                costs[problem][np.isfinite(costs[problem])],
                {
                    outputs[n]: float(noise_std[problem, n] * _all_noise(budget, group.sites.outputs == n))
                    for n in np.flatnonzero(np.isfinite(noise_std[problem]))
                },
                budget,
                added,
                () if geometry is None else tuple(findings(found, group.sites, layout, geometry.durations)),
                next(gain_shifts),
                None
                if bins is None or centres is None
                else _trace(group, bins, centres, found, level, noise / (1 + sizes[problem, -1])),
            )


def _budget(
    variance: np.ndarray, noise: np.ndarray, deviations: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    seen = np.isfinite(variance)
    noise = np.where(seen, noise, np.nan)
    surrogate = variance - noise - sum(each**2 for each in deviations.values())
    return {"noise": np.sqrt(noise), "surrogate": np.sqrt(surrogate.clip(0)), **deviations}


def _all_noise(budget: Mapping[str, np.ndarray], values: np.ndarray) -> float:
    """How many times the plain noise of these `values` all their noise is, of whatever kind."""
    plain = np.nansum(budget["noise"][values] ** 2)
    seen = values & np.isfinite(budget["noise"])
    other = sum(np.sum(budget[name][seen] ** 2) for name in NOISES if name in budget)
    return float(np.sqrt(1 + other / plain)) if plain else 1.0


def _gain_shifts(request: Request, posed: Posed, analysis: Analysis) -> np.ndarray:
    """(case, control), in the parameters' units."""
    estimate = analysis.solution.estimate
    ends = (
        torch.stack([estimate, estimate - 0.01 * analysis.gain_shift])[..., posed.wiring].flatten(1, 2).cpu()
    )
    return -np.diff(from_unit(request.controls, ends).numpy(), axis=0)[0]


def _trace(
    group: Group, bins: np.ndarray, centres: Sites, found: Found, level: np.ndarray, noise: np.ndarray
) -> Trace | None:
    own = sum(found.budget[name] ** 2 for name in ("noise", *INDEPENDENT) if name in found.budget)
    used = np.isfinite(found.residual)
    counts = np.bincount(bins, used)
    if not (kept := counts > 0).any():
        return None

    def mean(values: np.ndarray | float) -> np.ndarray:
        return np.bincount(bins, np.where(used, values, 0))[kept] / counts[kept]

    sizes = {name: size for name, size in found.variances.items() if found.evidence > STORED_LOG_FACTOR}
    sizes |= {name: size**2 for name, size in group.tolerances.items()}
    return Trace(
        centres[kept],
        mean(found.residual),
        mean(own) / counts[kept],
        np.sqrt(mean(noise)),
        mean(level),
        sizes,
    )
