"""From solved problems, in unit coordinates, to a `Calibration` by case in the user's units."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from latentda.checks.intervals import Intervals
from latentda.checks.rehearsal import Rehearsal
from latentda.checks.verdicts import Verdict
from latentda.core.errors import abridged
from latentda.core.parameters import from_unit
from latentda.inference.analysis import Analysis
from latentda.workflows.fits import Fit, fits_of
from latentda.workflows.posing import Posed
from latentda.workflows.request import Request
from latentda.workflows.result import Calibration

PRIOR_SAMPLES = 2000


@dataclass(frozen=True, eq=False)
class Solved:
    """The results of one task, with a row for each of its `cases`."""

    cases: np.ndarray
    estimate: np.ndarray  # (case, control)
    lower: np.ndarray
    upper: np.ndarray
    samples: np.ndarray  # (case, sample, control)
    verdicts: list[tuple[Verdict, ...]]
    fits: list[Fit]
    rehearsed_runs: int | None

    @classmethod
    def of(
        cls,
        request: Request,
        posed: Posed,
        analysis: Analysis,
        intervals: Intervals,
        rehearsal: Rehearsal | None,
    ) -> "Solved":
        def by_case(values: Tensor) -> np.ndarray:
            return _physical(request, values[..., posed.wiring].movedim(-2, 1).flatten(0, 1))

        verdicts = list(_verdicts_by_case(request, posed, intervals))
        # The errors of data that are not this flow would only mislead.
        fits = [
            replace(fit, findings=()) if any(verdict.kind == "misfit" for verdict in found) else fit
            for fit, found in zip(fits_of(request, posed, analysis), verdicts, strict=True)
        ]
        return cls(
            posed.cases.ravel(),
            by_case(analysis.solution.estimate),
            by_case(intervals.lower),
            by_case(intervals.upper),
            by_case(intervals.samples),
            verdicts,
            fits,
            None if rehearsal is None else rehearsal.runs,
        )


def assemble(
    request: Request,
    labels: tuple[str, ...],
    known: Mapping[str, np.ndarray],
    parts: Sequence[Solved],
    notes: list[str],
) -> Calibration:
    order = np.argsort(np.concatenate([part.cases for part in parts]))
    verdicts, fits = (
        [each for part in parts for each in part.verdicts],
        [fit for part in parts for fit in part.fits],
    )
    arrays = {
        name: np.concatenate([getattr(part, name) for part in parts])[order]
        for name in ("estimate", "lower", "upper", "samples")
    }
    return Calibration(
        model=request.model,
        cases=labels,
        controls=tuple(control.name for control in request.controls),
        common=request.common,
        **arrays,
        prior_samples=_physical(request, _prior_samples(request)),
        known=known,
        verdicts=tuple(verdicts[index] for index in order),
        fits=tuple(fits[index] for index in order),
        level=request.settings.level,
        method=request.method.name,
        notes=(*notes, *_notes(request, parts, fits)),
    )


def _physical(request: Request, unit: Tensor) -> np.ndarray:
    low, high = np.array([(control.low, control.high) for control in request.controls]).T
    return from_unit(request.controls, unit.cpu()).numpy().clip(low, high)  # rounding must not cross a bound


def _prior_samples(request: Request) -> Tensor:
    """Draws that were clipped are replaced, control by control, so that no hump stands on a bound."""
    prior, random = request.background(), torch.Generator().manual_seed(request.settings.seed)
    draws = prior.draw(PRIOR_SAMPLES, random)[0]
    inside = (prior.low < draws) & (draws < prior.high)
    return draws.cpu().gather(
        0, inside.T.double().add(1e-12).cpu().multinomial(PRIOR_SAMPLES, True, generator=random).T
    )


def _verdicts_by_case(request: Request, posed: Posed, intervals: Intervals) -> Iterator[tuple[Verdict, ...]]:
    """A case gets its problem's verdicts, except those that concern only other cases' own unknowns."""
    names = [
        {
            posed.unknowns[index].name: control.name
            for index, control in zip(row, request.controls, strict=True)
        }
        for row in posed.wiring.tolist()
    ]
    for found in intervals.verdicts:
        for own in names:
            renamed = (
                each
                if each.controls is None
                else replace(each, controls=tuple(own[n] for n in each.controls if n in own))
                for each in found
            )
            yield tuple(each for each in renamed if each.controls != ())


def _notes(request: Request, parts: Sequence[Solved], fits: Sequence[Fit]) -> Iterator[str]:
    if request.common:
        yield f"Fitted to all {len(fits)} cases together: {', '.join(request.common)}."
    if estimated := dict.fromkeys(name for fit in fits for name in fit.noise_std):
        medians = (
            f"{np.median([fit.noise_std[name] for fit in fits if name in fit.noise_std]):.2g} for {name}"
            for name in estimated
        )
        yield f"The noise was estimated from the fit: {abridged(medians, 6)}."
    if request.model.held_out is None:
        yield "The model has no validation runs, so no surrogate error is counted: it was taken as exact."
    elif rehearsed := [part.rehearsed_runs for part in parts if part.rehearsed_runs is not None]:
        yield f"The intervals count surrogate error, and were rehearsed on {min(rehearsed)} held-out runs."
