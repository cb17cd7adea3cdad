"""The size of each kind of error: whether any is present, their joint fit, and what that leaves open."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from latentda.core.batch import Batch
from latentda.inference.errors.systematic.evidence import Evidence, Marginal, marginalise, weigh
from latentda.inference.errors.systematic.kinds import LEARNT, RARE, Kind
from latentda.inference.errors.systematic.presence import MOST_FILLED, presence
from latentda.inference.errors.systematic.projection import Projection

SUSPECTED = 0.25
"""A kind that is less likely than this is left out, so that sound data keep their own intervals."""
CLEAR_LOG_FACTOR = 1.5
"""With this much evidence for any kind, all are fitted, because residuals tell kinds apart only roughly."""
LEAST_VISIBLE = 0.1
"""A kind that the unknowns mimic but for this share is not learnt: its size would be chance, magnified."""
SURROGATE_DOUBT = 0.6
"""The surrogate's error varies from run to run, and may be this share of its variance larger in one case."""
LOG_ODDS_BESIDE_OTHERS = -1.0
"""That a kind is present, in data that are known to be flawed."""
SMALL_SAMPLE = 0.5
"""Variances are raised by 1 + this / ν, since one from few directions is as likely to be too small."""
ROUNDS, SETTLED = 12, 0.3
"""Rounds of Fisher scoring, which end sooner once a step promises less than this fall in deviance."""
SWEEPS, DAMPING = 10, 0.02
"""Of the coordinate descent that solves for each step. Damping steadies kinds that look alike."""
LEAST_STATED_SHARE, LEAST_ESTIMATED_SHARE = 0.05, 1e-4
"""Of the noise's variance, what must stay independent."""

FITTED = (*LEARNT, Kind("further noise", "independent", "noise"))
"""The last is the noise itself. Its variance is the change in it, which may be a fall."""
IS_NOISE = [kind.source in ("further noise", "correlated noise") for kind in LEARNT]
FORMS_OF_NOISE = [[kind.source for kind in LEARNT].index("relative noise"), len(LEARNT)]
"""Noise that was not stated is as likely to grow with the value as not, so both are always fitted."""


@dataclass(frozen=True, eq=False)
class Sizes(Batch):
    variances: Tensor  # (problem, fitted kind)
    free: Tensor  # (problem, fitted kind): whether it is to be fitted
    evidence: Tensor  # (problem,): the highest log Bayes factor for any one kind

    @classmethod
    def none(cls, like: Tensor) -> "Sizes":
        zeros = like.new_zeros(len(like), len(FITTED))
        return cls(zeros, zeros.bool(), zeros[:, 0])

    @property
    def noise_share(self) -> Tensor:
        """(problem,): how much of the noise's variance stays independent."""
        return 1 + self.variances[:, -1]


class Setting(NamedTuple):
    """What stays fixed while sizes are fitted."""

    terms: Sequence[Projection]
    known: Sequence[Tensor]  # for each term, (row, bin, bin): the stated, measured and declared errors
    prior_products: Tensor
    estimated_noise: Tensor  # (problem,)

    def of(self, problems: Tensor) -> "Setting":
        rows = [term.wiring.rows(problems, len(self.prior_products)) for term in self.terms]
        known = [each[own] for each, own in zip(self.known, rows, strict=True)]
        return Setting(
            [term[problems] for term in self.terms],
            known,
            self.prior_products[problems],
            self.estimated_noise[problems],
        )

    def marginal(self, variances: Tensor) -> Marginal:
        covariances = [
            term.covariance(FITTED, term.by_row(variances)).add_(known) if variances.any() else known
            for term, known in zip(self.terms, self.known, strict=True)
        ]
        return marginalise(self.terms, covariances, self.prior_products)


def first_sizes(setting: Setting) -> Sizes:
    """Each kind is tested alone, and the likeliest gets its size. Clear evidence of one frees them all."""
    zeros = Sizes.none(setting.prior_products).variances
    weighed = weigh(setting.terms, FITTED, setting.marginal(zeros))
    (log_factors, variances), visible = presence(weighed, zeros), weighed.visible > LEAST_VISIBLE
    log_factors = (log_factors - _evidence_from_surrogate(setting)[:, None]).where(visible, -torch.inf)
    log_factors[:, -1] = -torch.inf
    chances = (log_factors + torch.tensor([kind.odds for kind in FITTED]).to(zeros).log()).sigmoid()
    evidence = log_factors.amax(1)
    free = (chances > SUSPECTED) | (visible & (evidence[:, None] > CLEAR_LOG_FACTOR))
    likeliest = log_factors.where(free, -torch.inf).argmax(1, True)
    start = zeros.scatter(1, likeliest, variances.gather(1, likeliest)) * free
    free[:, FORMS_OF_NOISE] |= setting.estimated_noise[:, None]
    return Sizes(start, free, evidence)


def _evidence_from_surrogate(setting: Setting) -> Tensor:
    """(problem,): what an unusually poor surrogate would show. An excess e in n bins gives n e²/4."""
    total = torch.zeros_like(setting.prior_products[:, 0, 0])
    for term in setting.terms:
        surrogate = term.samples.square().sum(1).mean(1)  # the noise's variance is 1
        excess = SURROGATE_DOUBT * surrogate / (1 + surrogate)
        total += term.by_problem(term.geometry.bin_count * excess.square() / 4)
    return total


def fit_sizes(setting: Setting, start: Sizes) -> Sizes:
    """Raise the likelihood by Fisher scoring. A step that lowers it is halved."""
    best, trial, deviance = (
        start.variances.clone(),
        start.variances,
        torch.full_like(start.variances[:, 0], torch.inf),
    )
    moving = torch.arange(len(best), device=best.device)
    for _ in range(ROUNDS):
        marginal = setting.marginal(trial)
        evidence = weigh(setting.terms, FITTED, marginal)
        penalty, evidence = _with_prior(evidence, trial)
        better = marginal.deviance + penalty < deviance[moving]
        best[moving[better]], deviance[moving[better]] = trial[better], (marginal.deviance + penalty)[better]
        least = torch.where(setting.estimated_noise, LEAST_ESTIMATED_SHARE, LEAST_STATED_SHARE)
        step, promised = _scoring_step(evidence, trial, start.free[moving], least)
        trial = torch.where(better[:, None], trial + step, (trial + best[moving]) / 2)
        if not len(going := (~better | (promised > SETTLED)).nonzero()[:, 0]):
            break
        moving, trial, setting = moving[going], trial[going], setting.of(going)
    return replace(start, variances=best)


def averaged(setting: Setting, fitted: Sizes) -> Tensor:
    """The variances to use, given that the fitted ones are uncertain and that absent kinds may be present."""
    evidence = weigh(setting.terms, FITTED, setting.marginal(fitted.variances))
    freedom = evidence.freedom.maximum(evidence.expected * fitted.variances)
    log_factors, if_present = presence(evidence, fitted.variances)
    chances = (log_factors + LOG_ODDS_BESIDE_OTHERS).sigmoid()
    variances = (fitted.variances * (1 + SMALL_SAMPLE / freedom)).maximum(chances * if_present) * fitted.free
    # Stated noise may turn out to be correlated, but not to be smaller.
    correlated = fitted.variances[:, :-1][:, IS_NOISE].sum(1)
    variances[:, -1] = fitted.variances[:, -1].maximum(-correlated.where(~setting.estimated_noise, 1))
    return variances


def _with_prior(evidence: Evidence, variances: Tensor) -> tuple[Tensor, Evidence]:
    """-2 log prior, and the evidence with its slope added.

    The prior t^(−1/2) on a rare kind's factor t keeps it out where only chance speaks for it.
    """
    freedom = evidence.freedom.maximum(evidence.expected * variances / MOST_FILLED)
    strength = torch.tensor([kind.odds <= RARE for kind in LEARNT] + [False]).to(variances)
    penalty = -(strength * (-variances * evidence.expected / freedom).log1p()).sum(1)
    return penalty, evidence._replace(expected=evidence.expected * (1 + strength / freedom))


def _scoring_step(
    evidence: Evidence, variances: Tensor, free: Tensor, least_share: Tensor
) -> tuple[Tensor, Tensor]:
    """The step that keeps variances positive, and the fall in deviance that it promises."""
    found, expected, overlap = evidence.found, evidence.expected, evidence.overlap
    free = free & (expected > 0) & (found > 0) & (overlap.diagonal(dim1=1, dim2=2) > 0)
    # The average information grows with the residuals. Rescaled, it is near the expected one, whose steps
    # are right however far off the start is.
    unit = overlap.diagonal(dim1=1, dim2=2).rsqrt().where(free, 0)
    scale = unit * (found / expected).sqrt().where(free, 0)
    curvature, slope = overlap * unit[:, :, None] * unit[:, None], (found - expected) * scale
    least, most = torch.zeros_like(variances), torch.full_like(variances, torch.inf)
    least[:, -1], most[:, -1] = least_share - 1, 0
    low, high = ((bound - variances).div(scale).where(free, 0) for bound in (least, most))

    step = torch.zeros_like(variances)
    for kind in free.any(0).nonzero()[:, 0].tolist() * SWEEPS:
        pull = slope[:, kind] - (curvature[:, kind] * step).sum(1) - DAMPING * step[:, kind]
        step[:, kind] = (step[:, kind] + pull / (1 + DAMPING)).clamp(low[:, kind], high[:, kind])
    of_variances = torch.where(free & (step <= low), least - variances, step * scale)  # exactly to the bound
    return of_variances, (slope * step).sum(1) / 2
