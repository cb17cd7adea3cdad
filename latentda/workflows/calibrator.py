"""Calibrating one group of cases, and remembering what depends only on the model and the sensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from latentda.checks import verdicts
from latentda.checks.intervals import Intervals, make_intervals
from latentda.checks.rehearsal import Rehearsal, Worst, rehearse
from latentda.checks.verdicts import Verdict, judge_residuals
from latentda.core.device import resolve_device
from latentda.core.parameters import outside_range
from latentda.core.priors import Prior
from latentda.emulation.correction import FEWEST_LEVELS
from latentda.emulation.model import Model
from latentda.inference.analysis import Analysis, analyse
from latentda.inference.background import Background, make_background
from latentda.inference.cost import Cases, CostBuilder
from latentda.inference.settings import CalibrationSettings, Method
from latentda.observing.forward import Forward
from latentda.observing.groups import Group
from latentda.observing.sites import unique_rows

T = TypeVar("T")

REMEMBERED = 4
"""Sensor layouts per model, and rehearsals per layout."""
_forwards: WeakKeyDictionary[Model, dict[object, Forward]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Calibrator:
    model: Model
    controls: list[int]
    priors: Mapping[str, Prior]
    method: Method
    settings: CalibrationSettings

    def background(self, priors: Mapping[str, Prior]) -> Background:
        device = resolve_device(self.settings.device)
        return make_background(
            self.model.space, self.controls, priors, self.settings.background_scale, device
        )

    def prepare(self, group: Group, known: Tensor) -> tuple[CostBuilder, Cases]:
        """`known` is (case, parameter) in unit coordinates, and ignored at the controls."""
        device, corrected = resolve_device(self.settings.device), self.settings.cost == "corrected"
        forwards = _forwards.setdefault(self.model, {})
        forward = _remembered(
            forwards,
            (group.key, corrected, device),
            lambda: Forward(self.model, group.operator, corrected, device),
        )

        def tensor(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, device=device)

        sites = group.sites
        # The user's own operator has a scale of its own, which only the values can tell.
        own = np.array([np.abs(group.observed).max() or 1.0])
        placement = torch.eye(known.shape[1], dtype=torch.float64, device=device)[self.controls]
        builder = CostBuilder(
            forward=forward,
            placement=placement,
            time_rank=tensor(np.unique(sites.times, return_inverse=True)[1]),
            fields=tensor(sites.fields),
            channels=tensor(unique_rows(np.c_[sites.sensors, sites.fields])[1]),
            spread=tensor(self.model.layout.spread if sites.positions.shape[1] else own),
            correlation=None if group.correlation is None else tensor(group.correlation),
            robust=corrected,
        )
        background = self.background(self.priors)[torch.zeros(len(known), dtype=torch.long, device=device)]
        known = known.to(device) * (1 - placement.sum(0))
        return builder, Cases(
            tensor(group.observed), tensor(group.noise), tensor(group.unknown), known, background
        )

    def solve(
        self, group: Group, builder: CostBuilder, cases: Cases
    ) -> tuple[Analysis, Intervals, Rehearsal | None]:
        space, settings = self.model.space, self.settings
        analysis = analyse(builder, cases, self.method, settings.seed)
        rehearsal = None
        if builder.forward.correction is not None:
            rehearsal = self.rehearsal(builder, cases, analysis.noise_std)
        stretch = None if rehearsal is None else rehearsal.stretch(settings.level)

        found: list[list[Verdict]] = [[] for _ in group.cases]
        # Where too few runs measure the surrogate's error, residuals cannot be judged.
        if builder.robust and (rehearsal is not None or self.model.held_out is None):
            worst = Worst() if rehearsal is None else rehearsal.worst
            for case, verdict in judge_residuals(
                analysis, builder.channels, group.sites, self.model.layout, builder.spread, worst
            ):
                found[case].append(verdict)
        for case, index in outside_range(cases.known):
            found[case].append(verdicts.known_outside(space.parameters[index]))
        unchecked = self._unchecked(builder, stretch)
        for each in found:
            each.extend(unchecked)
        controls = tuple(space.parameters[index] for index in self.controls)
        return (
            analysis,
            make_intervals(analysis, controls, cases.background, settings.level, stretch, found),
            rehearsal,
        )

    def rehearsal(self, builder: CostBuilder, cases: Cases, noise_std: Tensor) -> Rehearsal:
        """`noise_std` (case, field) is what was estimated for the noise that the cases do not give."""
        # Estimated noise is rounded, so that a stream of measurements meets the same few rehearsals.
        estimated = 2 ** (noise_std.log2().nanmedian(0).values * 2).round().div(2)
        noise = cases.noise + cases.unknown * estimated.nan_to_num()[builder.fields].square()
        distinct = {
            row.tobytes(): case
            for case, row in enumerate(torch.cat([noise, cases.unknown], 1)[:512].cpu().numpy())
        }
        rows, settings = torch.tensor(list(distinct.values()), device=noise.device), self.settings
        correlation = (
            None if builder.correlation is None else hash(builder.correlation.cpu().numpy().tobytes())
        )
        key = hash(tuple(distinct)), correlation, repr((self.controls, self.priors, self.method, settings))
        like = replace(cases[rows], background=cases.background[:1][torch.zeros_like(rows)])
        return _remembered(
            builder.forward.rehearsals,
            key,
            lambda: rehearse(
                builder, like, noise[rows], self.background({}), self.method, settings.level, settings.seed
            ),
        )

    def _unchecked(self, builder: CostBuilder, stretch: Tensor | None) -> list[Verdict]:
        if (held_out := self.model.held_out) is None:
            return []
        if not builder.robust:
            return [verdicts.PLAIN_COST]
        if stretch is None:
            return [verdicts.too_few_runs(len(builder.forward.runs), self.settings.level)]
        return [
            verdicts.too_few_levels(self.model.space.parameters[index])
            for index in self.controls
            if len(held_out.parameters[:, index].unique()) < FEWEST_LEVELS
        ]


def _remembered(memory: dict[object, T], key: object, make: Callable[[], T]) -> T:
    memory[key] = memory.pop(key) if key in memory else make()
    if len(memory) > REMEMBERED:
        del memory[next(iter(memory))]
    return memory[key]
