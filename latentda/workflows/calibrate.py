"""`calibrate`: from a model and observations to estimates, intervals and verdicts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from latentda.core.errors import InputError, require_known
from latentda.core.observations import DerivedObservations, Observations
from latentda.core.parameters import from_unit
from latentda.core.priors import Prior
from latentda.emulation.model import Model
from latentda.inference.analysis import Analysis
from latentda.inference.settings import METHODS, CalibrationSettings, Method
from latentda.observing.groups import Group, derived_group, group_cases
from latentda.observing.known import KnownValues, known_by_case
from latentda.observing.matching import match_columns
from latentda.workflows.calibrator import Calibrator
from latentda.workflows.result import Calibration, Fit

PRIOR_SAMPLES = 2000


@torch.no_grad()
def calibrate(
    model: Model,
    observations: Observations | DerivedObservations,
    known: KnownValues | None = None,
    *,
    method: str | Method = "adam",
    priors: Mapping[str, Prior | Mapping[str, float]] | None = None,
    background: Mapping[str, ArrayLike] | None = None,
    **settings: Any,
) -> Calibration:
    """Estimate every parameter that is not `known`, in each case of the observations.

    `known` maps names to a value or one per case, or is a table with a row per case. `background` moves the
    default prior's mean, likewise. Further keywords are those of `CalibrationSettings`.
    """
    space, cases = model.space, observations.cases
    values = known_by_case(known, model, cases, "known")
    calibrator = make_calibrator(
        model, [name for name in space.names if name not in values], method, priors, settings
    )
    controls = tuple(space.parameters[index] for index in calibrator.controls)
    unit = space.to_unit({p.name: np.full(len(cases), p.low) for p in controls} | values)
    centres = known_by_case(background, model, cases, "background")
    require_known(
        "control without a prior",
        centres,
        [p.name for p in controls if p.name not in calibrator.priors],
        "background",
    )

    notes = []
    if isinstance(observations, DerivedObservations):
        groups = [derived_group(observations, model.layout)]
    else:
        columns = match_columns(observations, model.layout)
        held_out = model.held_out if calibrator.settings.cost == "corrected" else None
        groups = group_cases(observations, columns, model.layout, held_out)
        if columns.ignored:
            notes.append(f"Not fields of the model, and so ignored: {', '.join(columns.ignored)}.")

    parts, verdicts, fits, rehearsed = [], [], [], []
    for group in groups:
        builder, batch = calibrator.prepare(group, unit[group.cases])
        for index, control in enumerate(controls):
            if control.name in centres:
                batch.background.mean[:, index] = control.to_unit(
                    torch.tensor(centres[control.name][group.cases])
                )
        analysis, intervals, rehearsal = calibrator.solve(group, builder, batch)
        parts.append((analysis.solution.estimate, intervals.lower, intervals.upper, intervals.samples))
        verdicts += intervals.verdicts
        fits += _fits(group, analysis, model)
        rehearsed += [] if rehearsal is None else [rehearsal.runs]

    order = np.argsort(np.concatenate([group.cases for group in groups]))
    low, high = np.array([(p.low, p.high) for p in controls]).T

    def physical(unit: torch.Tensor) -> np.ndarray:
        return from_unit(controls, unit.cpu()).numpy().clip(low, high)  # rounding must not cross a bound

    estimate, lower, upper, samples = (
        physical(torch.cat(column))[order] for column in zip(*parts, strict=True)
    )
    generator = torch.Generator().manual_seed(calibrator.settings.seed)
    prior = calibrator.background(calibrator.priors)
    draws = prior.draw(PRIOR_SAMPLES, generator)[0]
    # Draws that were clipped are replaced, control by control, so that no hump stands on a bound.
    inside = (prior.low < draws) & (draws < prior.high)
    kept = inside.T.double().add(1e-12).cpu().multinomial(PRIOR_SAMPLES, True, generator=generator).T
    return Calibration(
        model=model,
        cases=cases,
        controls=tuple(p.name for p in controls),
        estimate=estimate,
        lower=lower,
        upper=upper,
        samples=samples,
        prior_samples=physical(draws.cpu().gather(0, kept)),
        known=values,
        verdicts=tuple(tuple(verdicts[index]) for index in order),
        fits=tuple(fits[index] for index in order),
        level=calibrator.settings.level,
        method=calibrator.method.name,
        notes=(*notes, *_notes(model, fits, rehearsed)),
    )


def make_calibrator(
    model: Model,
    controls: list[str],
    method: str | Method,
    priors: Mapping[str, Prior | Mapping[str, float]] | None,
    settings: Mapping[str, Any],
) -> Calibrator:
    if not controls:
        raise InputError("Every parameter is known, so there is nothing to estimate. Leave one out of known.")
    require_known("parameter", controls, model.space.names, "controls")
    require_known("estimated parameter", priors or {}, controls, "priors")
    require_known("setting", settings, vars(CalibrationSettings()))
    if isinstance(method, str):
        require_known("method", [method], METHODS)
        method = METHODS[method]()
    method.check()
    chosen = CalibrationSettings(**settings)
    chosen.check()
    checked = {name: _as_prior(name, prior) for name, prior in (priors or {}).items()}
    return Calibrator(
        model, [model.space.names.index(name) for name in controls], checked, replace(method), chosen
    )


def _as_prior(name: str, prior: Prior | Mapping[str, float]) -> Prior:
    if isinstance(prior, Prior):
        return prior
    if not isinstance(prior, Mapping):
        raise InputError(
            f"priors.{name} is {prior}. Name its numbers, as in {{low:1,high:2}} or {{mean:1,std:0.1}}."
        )
    require_known("key", prior, vars(Prior()), f"priors.{name}")
    return Prior(**prior)


def _fits(group: Group, analysis: Analysis, model: Model) -> list[Fit]:
    fields = model.layout.fields if group.sites.positions.shape[1] else ("the values",)
    observed = np.where(np.isfinite(group.noise), group.observed, np.nan)
    tensors = analysis.predicted, analysis.variance.sqrt(), analysis.solution.costs, analysis.noise_std
    return [
        Fit(
            group.sites,
            values,
            predicted,
            error,
            costs[np.isfinite(costs)],
            {f: float(s) for f, s in zip(fields, noise, strict=True) if s == s},
        )
        for values, predicted, error, costs, noise in zip(
            observed, *(t.cpu().numpy() for t in tensors), strict=True
        )
    ]


def _notes(model: Model, fits: list[Fit], rehearsed: list[int]) -> list[str]:
    notes = []
    if estimated := dict.fromkeys(name for fit in fits for name in fit.noise_std):
        medians = (
            f"{np.median([f.noise_std[name] for f in fits if name in f.noise_std]):.2g} for {name}"
            for name in estimated
        )
        notes.append(f"The noise was estimated from the fit: {', '.join(medians)}.")
    if model.held_out is None:
        notes.append(
            "The model has no validation runs and was taken as exact: the intervals count noise alone."
        )
    elif rehearsed:
        notes.append(
            f"The intervals count surrogate error, and were rehearsed on {min(rehearsed)} held-out runs."
        )
    return notes
