"""Running every check on the analysis of a posed task."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from torch import Tensor

from latentda.checks import verdicts
from latentda.checks.intervals import Intervals, make_intervals
from latentda.checks.rehearsal import Rehearsal, Worst
from latentda.checks.residuals import judge_residuals
from latentda.checks.verdicts import Verdict
from latentda.core.layout import OutputLayout
from latentda.core.parameters import outside_range
from latentda.emulation.correction import FEWEST_LEVELS
from latentda.inference.analysis import Analysis
from latentda.workflows.posing import Posed
from latentda.workflows.request import Request


def judge(
    request: Request, posed: Posed, labels: Sequence[str], analysis: Analysis, rehearsal: Rehearsal | None
) -> Intervals:
    model, task, level = request.model, posed.task, request.settings.level
    stretch = None if rehearsal is None else rehearsal.stretch(level)
    found: list[list[Verdict]] = [[] for _ in posed.cases]
    # Where too few runs measure the surrogate's error, residuals cannot be judged.
    if task.robust and (rehearsal is not None or model.held_out is None):
        describe = partial(_describe, posed, labels, model.layout)
        worst = Worst() if rehearsal is None else rehearsal.worst
        for problem, verdict in judge_residuals(analysis, task.instruments, describe, worst):
            found[problem].append(verdict)
    for experiments in task.experiments:
        for row, index in outside_range(experiments.known):
            found[row // experiments.wiring.experiments].append(
                verdicts.known_outside(model.space.parameters[index])
            )
    unchecked = _unchecked(request, posed, stretch)
    found = [list(dict.fromkeys(each + unchecked)) for each in found]
    return make_intervals(analysis, posed.unknowns, task.prior, level, stretch, found)


def _describe(posed: Posed, labels: Sequence[str], layout: OutputLayout, value: int) -> str:
    """What measured one of a problem's values."""
    sites = [group.sites for group in posed.groups for _ in range(len(group.cases) // len(posed.cases))]
    ends = np.cumsum([len(each) for each in sites])
    experiment = int(np.searchsorted(ends, value, "right"))
    name = sites[experiment].describe(value - ends[experiment], layout)
    return f"{name} in case {labels[posed.cases[0, experiment]]}" if len(sites) > 1 else name


def _unchecked(request: Request, posed: Posed, stretch: Tensor | None) -> list[Verdict]:
    if (held_out := request.model.held_out) is None:
        return []
    if not request.corrected:
        return [verdicts.PLAIN_COST]
    if stretch is None:
        return [verdicts.too_few_runs(min(len(each.runs) for each in posed.forwards), request.settings.level)]
    return [
        verdicts.too_few_levels(control)
        for control, index in zip(request.controls, request.indices, strict=True)
        if len(held_out.parameters[:, index].unique()) < FEWEST_LEVELS
    ]
