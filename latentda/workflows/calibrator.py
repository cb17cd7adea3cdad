"""Calibrating through one model, and remembering what depends only on it and the sensors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from latentda.checks.rehearsal import Rehearsal, rehearse
from latentda.core.errors import InputError, abridged, require_known
from latentda.core.observations import DerivedObservations, Observations
from latentda.emulation.model import Model
from latentda.inference.analysis import analyse
from latentda.inference.methods.registry import solver_for
from latentda.inference.methods.settings import Method
from latentda.observing.correlations import geometry_of
from latentda.observing.forward import Forward
from latentda.observing.groups import Group, derived_group, group_cases
from latentda.observing.known import KnownValues, known_by_case, known_in_columns
from latentda.observing.matching import as_the_model_reads, match_columns
from latentda.observing.slopes import Slopes
from latentda.workflows.assembly import Solved, assemble
from latentda.workflows.judging import judge
from latentda.workflows.posing import Cases, Posed, View, output_spread, pose
from latentda.workflows.request import Priors, Request
from latentda.workflows.result import Calibration

T = TypeVar("T")

REMEMBERED = 4
"""Layouts of sensors, and four times as many rehearsals."""
NOISE_PATTERNS = 512
"""A rehearsal takes its noise and gaps from so many of the first problems."""


class Calibrator:
    """Keeps the model as some sensors see it, and their rehearsals, so that later readings cost little.

    Calibrators that are given one `memory` share that work.
    """

    def __init__(self, model: Model, memory: dict[str, dict[object, Any]] | None = None) -> None:
        self.model, self._memory = model, {} if memory is None else memory

    @torch.no_grad()
    def calibrate(
        self,
        observations: Observations | DerivedObservations,
        known: KnownValues | None = None,
        *,
        common: Sequence[str] | None = None,
        method: str | Method = "adam",
        priors: Priors | None = None,
        background: Mapping[str, ArrayLike] | None = None,
        **settings: Any,
    ) -> Calibration:
        """Estimate every parameter that is not `known`: in each case or, if it is `common`, once for all.

        `known` maps names to a value or one per case, or is a table with a row per case. `background` moves
        the default prior's mean, likewise. Further keywords are those of `CalibrationSettings`.
        """
        model, labels = self.model, observations.cases
        common = [common] if isinstance(common, str) else list(common or ())
        groups, in_table, notes = self._read(observations, corrected=settings.get("cost") != "plain")
        values = in_table | known_by_case(known, model, labels, "known")
        controls = [name for name in model.space.names if name not in values]
        if from_table := [name for name in in_table if values[name] is in_table[name]]:
            notes.append(f"Taken as known, from columns of the measurements: {', '.join(from_table)}.")
        _require_unknown(controls, common, from_table)
        request = Request.checked(
            model, controls, common if len(labels) > 1 else (), priors, method, **settings
        )
        require_known("estimated parameter", common, controls, "common")

        centres = known_by_case(background, model, labels, "background")
        require_known("control without a prior", centres, set(controls) - set(request.priors), "background")
        unit = model.space.to_unit(
            {each.name: np.full(len(labels), each.low) for each in request.controls} | values
        )
        cases = Cases(labels, unit, centres)
        batches = [groups] if request.common else [[group] for group in groups]
        return assemble(
            request, labels, values, [self._solve(request, each, cases) for each in batches], notes
        )

    def pose(self, request: Request, groups: Sequence[Group], cases: Cases) -> Posed:
        def view(group: Group) -> View:
            stated = None if group.correlation is None else hash(group.correlation.tobytes())
            key = group.key, stated, request.corrected, request.device
            return self._remembered("views", key, lambda: _view(request, group), max(REMEMBERED, len(groups)))

        return pose(request, groups, [view(group) for group in groups], cases)

    def rehearsal(self, request: Request, posed: Posed, noise_std: Tensor) -> Rehearsal:
        """`noise_std` (problem, output) is what was estimated for the noise that was not stated."""
        task, settings = posed.task, request.settings
        # Estimated noise is rounded, so that a stream of measurements meets the same few rehearsals.
        rounded = 2 ** (noise_std.log2().nanmedian(0, True).values * 2).round().div(2)
        measured = task.measured
        noise = (
            measured.stated + measured.unstated * rounded.nan_to_num()[:, task.instruments.outputs].square()
        )
        columns = noise, measured.unstated, measured.relative, measured.limit
        patterns = torch.cat([each[:NOISE_PATTERNS] for each in columns], 1).cpu().numpy()
        distinct = {pattern.tobytes(): problem for problem, pattern in enumerate(patterns)}
        rows = torch.tensor(list(distinct.values()), device=noise.device)
        # Declared errors are not drawn, so they must not be counted either.
        instruments = replace(task.instruments, tolerances={})
        like = replace(task[rows], prior=task.prior[torch.zeros_like(rows)], instruments=instruments)
        arrays = [group.correlation for group in posed.groups if group.correlation is not None]
        arrays += [each.known.cpu().numpy() for each in task.experiments if task.is_joint]
        key = (
            request.key,
            posed.groups[0].law,
            *(group.key for group in posed.groups),
            hash((*distinct, *(a.tobytes() for a in arrays))),
        )
        solver = solver_for(request.method)
        return self._remembered(
            "rehearsals",
            key,
            lambda: rehearse(
                like, posed.forwards, noise[rows], posed.default_prior, solver, settings.level, settings.seed
            ),
            4 * REMEMBERED,
        )

    def _read(
        self, observations: Observations | DerivedObservations, corrected: bool
    ) -> tuple[list[Group], dict[str, np.ndarray], list[str]]:
        """The groups of cases, the parameters that the measurements give, and notes for the user."""
        model = self.model
        if isinstance(observations, DerivedObservations):
            return [derived_group(observations, model.layout)], {}, []
        observations = as_the_model_reads(observations, model.layout, model.space)
        columns = match_columns(observations, model.layout, model.space)
        known = known_in_columns(observations, columns, model)
        groups = group_cases(observations, columns, model.layout, model.held_out if corrected else None)
        ignored = f"Not outputs of the model, and so ignored: {abridged(columns.ignored)}."
        return groups, known, [ignored] if columns.ignored else []

    def _solve(self, request: Request, groups: Sequence[Group], cases: Cases) -> Solved:
        posed = self.pose(request, groups, cases)
        analysis = analyse(posed.task, solver_for(request.method), request.settings.seed)
        measured = all(forward.correction is not None for forward in posed.forwards)
        rehearsal = self.rehearsal(request, posed, analysis.noise_std) if measured else None
        return Solved.of(
            request, posed, analysis, judge(request, posed, cases.labels, analysis, rehearsal), rehearsal
        )

    def _remembered(self, kind: str, key: object, make: Callable[[], T], most: int) -> T:
        memory = self._memory.setdefault(kind, {})
        memory[key] = memory.pop(key) if key in memory else make()
        while len(memory) > most:
            del memory[next(iter(memory))]
        return memory[key]


def _view(request: Request, group: Group) -> View:
    model, sites, device = request.model, group.sites, request.device
    spread = torch.from_numpy(output_spread(request, group)[sites.outputs])
    forward = Forward(model, group.operator, spread, request.corrected, device)
    if not request.corrected:
        return View(forward, None)
    return View(
        forward, geometry_of(sites, model.layout, group.correlation, Slopes(model, sites, device), device)
    )


def _require_unknown(controls: Sequence[str], common: Sequence[str], from_table: Sequence[str]) -> None:
    if clash := [name for name in from_table if name in common or not controls]:
        raise InputError(
            f"The measurements have a column {clash[0]}, which makes that parameter known. "
            "To estimate it, remove or rename the column."
        )
    if not controls:
        raise InputError("Every parameter is known, so there is nothing to estimate. Leave one out of known.")
