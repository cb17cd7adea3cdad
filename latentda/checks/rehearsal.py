"""Rehearsal: the user's own calibration, run on the held-out runs, whose true parameters are known.

It says how far the intervals must be stretched to hold, and how large residuals get when nothing is wrong.
The stretch is that of cross-conformal prediction (Vovk, Ann. Math. Artif. Intell. 74, 2015).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Generator, Tensor

from latentda.checks.thresholds import REHEARSED_QUANTILE
from latentda.inference.analysis import Analysis, analyse
from latentda.inference.background import Background
from latentda.inference.errors.outliers import channel_excess, misfit_level
from latentda.inference.experiments import Experiments
from latentda.inference.methods.gauss_newton import GaussNewtonSolver
from latentda.inference.methods.settings import GaussNewton
from latentda.inference.methods.solver import Solver
from latentda.inference.task import Task
from latentda.observing.forward import Forward, LeaveOneOut

FEWEST_TRIALS = 128
"""Few runs are rehearsed several times, with fresh noise."""
STAND_IN = GaussNewtonSolver(GaussNewton(iterations=20, tolerance=0.02))
"""For the methods that describe one cost, whose minimum this finds soonest."""
MOST_LOG_GROWTH = 3.0


@dataclass(frozen=True)
class Worst:
    """How large each measure of the residuals gets, but for about one trial in a hundred."""

    channel: float = 0.0
    value: float = 0.0
    patterns: Tensor | float = 0.0


@dataclass(frozen=True, eq=False)
class Rehearsal:
    runs: int
    scores: Tensor  # (trial, unknown): the truth's distance from the posterior's median, in interval arms
    error: Tensor  # (unknown,): the mean absolute error, in unit coordinates
    worst: Worst

    def stretch(self, level: float) -> Tensor | None:
        return conformal_quantile(self.scores, self.runs, level)


def conformal_quantile(scores: Tensor, runs: int, level: float) -> Tensor | None:
    """Of `scores` (trial, unknown) from so many `runs`, or None if they are too few to vouch for `level`."""
    rank = math.ceil((runs + 1) * level - 1e-9)
    if rank > runs:
        return None
    return scores.sort(0).values[math.ceil(rank * len(scores) / runs) - 1]


def interval_arms(analysis: Analysis, level: float) -> tuple[Tensor, Tensor, Tensor]:
    """The posterior's median and its distances to the interval's ends, as (problem, unknown)."""
    probabilities = torch.tensor([(1 - level) / 2, 0.5, (1 + level) / 2]).to(analysis.samples)
    low, median, high = analysis.samples.quantile(probabilities, 1)
    return median, (median - low).clamp_min(1e-12), (high - median).clamp_min(1e-12)


def arm_factor(analysis: Analysis, stretch: Tensor) -> Tensor:
    """(problem, unknown). The `stretch` acts on the share of the variance that rehearsal knows of."""
    share = analysis.rehearsed_share
    return (share * (stretch * _growth(analysis)).square() + 1 - share).sqrt()


def _least_stretch(analysis: Analysis, factor: Tensor) -> Tensor:
    """The inverse of `arm_factor`."""
    share = analysis.rehearsed_share
    return ((factor.square() - 1 + share) / share).clamp_min(0).sqrt() / _growth(analysis)


def _growth(analysis: Analysis) -> Tensor:
    """(problem, 1): a factor on the arms, because residuals larger than expected go with larger errors."""
    return misfit_level(analysis.z, analysis.trusted).clamp(0, MOST_LOG_GROWTH).exp()[:, None]


def rehearse(
    like: Task,
    forwards: Sequence[Forward],
    true_noise: Tensor,
    default: Background,
    solver: Solver,
    level: float,
    seed: int,
) -> Rehearsal:
    """Trials take their gaps, priors and `true_noise` variances in turn from the problems they are `like`.

    There is one of `forwards` for each term. `default` is the prior without the user's own.
    """
    random, sparsest = Generator().manual_seed(seed), min(forwards, key=lambda forward: len(forward.runs))
    assert sparsest.correction is not None
    count = len(sparsest.runs)
    order = sparsest.fold.argsort(stable=True).repeat_interleave(math.ceil(FEWEST_TRIALS / count))
    runs = sparsest.correction.runs[order]
    turn = torch.arange(len(runs), device=runs.device) % len(like)
    trials, truth = like[turn], _true_unknowns(like, runs, random)
    if not like.is_joint:  # joint experiments keep the user's known values, on which their worth depends
        (lone,) = trials.experiments
        trials = replace(trials, experiments=[replace(lone, known=runs * (1 - lone.wiring.selection.sum(0)))])

    terms = [
        _simulate(each, forward, truth) for each, forward in zip(trials.experiments, forwards, strict=True)
    ]
    values = trials.gather([values for _, values in terms])[:, 0]
    measured = trials.measured.of(values, true_noise[turn], _draw_normal(trials, random), random)
    trials = replace(
        trials.reading(measured.at_first()),
        measured=measured,
        prior=like.prior.around(truth, default, random),
        experiments=[experiments for experiments, _ in terms],
    )
    analysis = analyse(
        trials, STAND_IN if solver.describes_the_cost else solver, seed, trials.prior.clip(truth)
    )
    median, below, above = interval_arms(analysis, level)
    return Rehearsal(
        runs=count,
        scores=_least_stretch(analysis, ((median - truth) / below).maximum((truth - median) / above)),
        error=(analysis.solution.estimate - truth).abs().mean(0),
        worst=_worst(analysis, like.instruments.channels),
    )


def _true_unknowns(like: Task, runs: Tensor, random: Generator) -> Tensor:
    """(trial, unknown). The first experiment has its run's values; each other's own are another run's."""
    unknowns = torch.cat([each.wiring.unknowns for each in like.experiments])
    controls = runs @ like.experiments[0].wiring.selection.T
    truth = controls.new_zeros(len(runs), len(like.prior.low))
    for own in unknowns[1:]:
        truth[:, own] = controls[torch.randperm(len(runs), generator=random)]
    truth[:, unknowns[0]] = controls
    return truth


def _simulate(experiments: Experiments, forward: Forward, truth: Tensor) -> tuple[Experiments, Tensor]:
    """The experiments of the trials, and their true values (row, 1, value).

    Each takes the surrogate's error at the nearest run, which is left out. A lone experiment is that very
    run. Joint ones at one setting share their error, as they really do.
    """
    assert forward.correction is not None
    parameters = experiments.parameters(experiments.wiring.controls(truth[:, None]))[:, 0]
    without = LeaveOneOut(forward, forward.correction.nearest_run(parameters))
    return replace(experiments, forward=without), without.simulate(parameters)[:, None]


def _draw_normal(trials: Task, random: Generator) -> Tensor:
    """(trial, value), with the noise's stated correlation."""
    normal = torch.randn(trials.observed.shape, generator=random, dtype=torch.float64).to(trials.observed)
    parts = [
        part if correlation is None else part @ torch.linalg.cholesky(correlation).T
        for part, correlation in zip(
            trials.split(normal[:, None]), trials.instruments.correlations, strict=True
        )
    ]
    return trials.gather(parts)[:, 0]


def _worst(analysis: Analysis, channels: Tensor) -> Worst:
    z, seen = analysis.outlying, analysis.variance.isfinite()
    measures = channel_excess(z, seen, channels).amax(1), z.abs().amax(1)
    channel, value = (float(measure.quantile(REHEARSED_QUANTILE)) for measure in measures)
    return Worst(channel, value, analysis.patterns.quantile(REHEARSED_QUANTILE, 0))
