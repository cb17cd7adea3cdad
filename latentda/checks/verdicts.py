"""What can be wrong with a calibration, found from its residuals and posterior, and said in words."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from latentda.checks.rehearsal import Worst
from latentda.core.layout import FieldLayout
from latentda.core.parameters import Parameter, from_unit
from latentda.inference.analysis import Analysis
from latentda.inference.errors.outliers import DEVIATION, channel_excess, misfit_level
from latentda.inference.laplace import covariance_from
from latentda.inference.patterns import NOISE_STAYS_BELOW
from latentda.observing.sites import Sites

UNDETERMINED, UNSEPARATED = 0.5, 0.2
"""How wide a posterior may be, beside a flat prior on the range: for one control, and for tied controls."""
NOISE_LIMIT, FEW_VALUES = 3.0, 30
"""Where a field's values are too few to show a pattern, unknown noise may be this many times its spread."""


@dataclass(frozen=True)
class Verdict:
    kind: str
    """misfit, outside_range, undetermined, ambiguous, broken_sensor, not_converged or unchecked."""
    subject: str
    """In a few words, for the `status` column."""
    explanation: str
    controls: tuple[str, ...] | None = None
    """The controls that it concerns, if not all."""
    voids: bool = False
    """Whether it leaves no interval to trust, so that the bounds are given instead."""

    @property
    def status(self) -> str:
        return f"{self.kind}: {self.subject}" if self.subject else self.kind


NOT_CONVERGED = Verdict(
    "not_converged", "", "The method stopped before it converged. Raise method.iterations."
)
PLAIN_COST = Verdict(
    "unchecked",
    "surrogate error is ignored",
    "The plain cost ignores surrogate error, so its intervals are far too narrow.",
)


def judge_residuals(
    analysis: Analysis,
    channels: Tensor,
    sites: Sites,
    layout: FieldLayout,
    spread: Tensor,
    worst: Worst,
) -> Iterator[tuple[int, Verdict]]:
    """Misfit and broken sensors, by limits that rehearsed runs, and plain Gaussian noise, stay within."""
    z, seen = analysis.z, analysis.variance.isfinite()
    excess = channel_excess(z, seen, channels)[:, channels]
    wild = (seen & (excess > max(3.6, 1.15 * worst.channel))) | (z.abs() > max(7, 2 * worst.value))

    sensors = torch.as_tensor(sites.sensors, device=z.device)
    total, broken = (_count_sensors(mask, sensors) for mask in (seen, wild))
    excused = (broken <= (0.15 * total).clamp_min(1)) & (total >= 3)
    counted = seen & ~(wild & excused[:, None])
    limit = (0.15 + 4 * DEVIATION * counted.sum(1).clamp_min(1).rsqrt()).clamp_min(worst.misfit + 0.15)
    level = misfit_level(z, counted)
    large = (level > limit) | (~excused & (broken > 0)) | ~level.isfinite()
    limits = torch.tensor(NOISE_STAYS_BELOW).to(z).clamp_min(1.6 * worst.patterns)
    patterned = (analysis.patterns > limits).any(1)
    misfit = large | patterned | _vast(analysis, torch.as_tensor(sites.fields, device=z.device), spread)

    for case in misfit.nonzero()[:, 0].tolist():
        size = float(z[case, seen[case]].square().mean().sqrt())
        finding = (
            f"The best fit leaves residuals {size:.3g} times what noise and surrogate error explain"
            if large[case]
            else "The readings differ from the best fit in a pattern that noise does not make"
        )
        mend = (
            "Check the units, the order of the columns, the known values and noise_std, and that this is "
            "the simulated flow."
        )
        yield case, Verdict("misfit", "the data do not fit the model", f"{finding}. {mend}", voids=True)
    for case in (~misfit & (broken > 0)).nonzero()[:, 0].tolist():
        values = wild[case].nonzero()[:, 0].cpu().numpy()
        values = values[np.unique(channels.cpu().numpy()[values], return_index=True)[1]]
        names = [sites.describe(n, layout) if sites.positions.shape[1] else f"value {n}" for n in values]
        listed = " and ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
        explanation = f"Readings of {listed} disagree with all the others, and were given no weight."
        yield case, Verdict("broken_sensor", listed, explanation)


def outside(parameter: Parameter, above: bool, bound: float, own_bound: bool) -> Verdict:
    side = f"{parameter.name} {'above' if above else 'below'} {bound:.4g}"
    mend = "Widen its prior" if own_bound else "Simulate runs beyond it, and retrain"
    return Verdict("outside_range", side, f"The data ask for {side}, where the estimate was stopped. {mend}.")


def known_outside(parameter: Parameter) -> Verdict:
    explanation = (
        f"The known {parameter.name} is outside the training range, {parameter.low:g} to "
        f"{parameter.high:g}. Check its units."
    )
    return Verdict("outside_range", f"known {parameter.name}", explanation, voids=True)


def too_few_runs(runs: int, level: float) -> Verdict:
    needed = math.ceil(level / (1 - level) - 1e-9)
    explanation = (
        f"A {100 * level:g}% interval needs {needed} held-out runs to check it, "
        f"but {runs} have the frames at and around these times. The bounds are given instead. Lower the "
        "level, leave out times that few runs reach, or train on more runs."
    )
    return Verdict("unchecked", "too few held-out runs", explanation, voids=True)


def too_few_levels(parameter: Parameter) -> Verdict:
    explanation = (
        f"The runs have only two values of {parameter.name}, so the surrogate's error between them is "
        "unknown. Give it as known, or train on runs in between."
    )
    return Verdict("unchecked", f"two values of {parameter.name}", explanation, voids=True)


def undetermined(controls: tuple[Parameter, ...], samples: Tensor, covariance: Tensor) -> Iterator[Verdict]:
    """From one case's samples (sample, control) and unbounded covariance, in unit coordinates."""
    width, spread = samples.std(0) * 12**0.5, covariance.diagonal().sqrt()
    # A control is tied to others if it would be far better known were they given.
    tied = spread * covariance_from(covariance[None])[0].diagonal().sqrt() > 3
    linked = (covariance / spread / spread[:, None]).abs() > 0.8
    tied &= (linked & tied & (width > UNSEPARATED)).any(1)
    if len(partners := tied.nonzero()[:, 0].tolist()) > 1:
        names = tuple(controls[n].name for n in partners)
        block = covariance[tied][:, tied]
        fixed = min(int((12 * torch.linalg.eigvalsh(block) < UNSEPARATED**2).sum()), len(names) - 1)
        if fixed > 1:
            formula = f"{fixed} combinations of {', '.join(names)}"
        else:
            formula = _combination([controls[n] for n in partners], block, samples[:, tied])
        explanation = (
            f"These observations hardly separate {' and '.join(names)}: they fix only {formula}. "
            "Give one of them as known, or a prior."
        )
        yield Verdict("undetermined", f"only {formula}", explanation, names)
    for n in ((width > UNDETERMINED) & ~(tied & (len(partners) > 1))).nonzero()[:, 0].tolist():
        name = controls[n].name
        explanation = f"These observations say little about {name}. 'latentda place' shows if others would."
        yield Verdict("undetermined", name, explanation, (name,))


def ambiguous(controls: tuple[Parameter, ...], solutions: Tensor) -> Verdict:
    points = [
        ", ".join(f"{c.name} {value:.4g}" for c, value in zip(controls, row, strict=True))
        for row in from_unit(controls, solutions).tolist()
    ]
    explanation = (
        f"Separate solutions fit about equally well: ({') and ('.join(points)}). The interval spans them. "
        "Add sensors or a prior."
    )
    return Verdict("ambiguous", f"{len(points)} solutions fit", explanation)


def _vast(analysis: Analysis, fields: Tensor, spread: Tensor) -> Tensor:
    """(case,): whether residuals that were put down to unknown noise are more likely a wrong unit."""
    zeros, trusted = torch.zeros_like(analysis.noise_std), analysis.trusted
    count = zeros.index_add(1, fields, trusted.to(zeros))
    squares = zeros.index_add(1, fields, (analysis.z.square() * analysis.variance).where(trusted, 0))
    vast = squares > count * (NOISE_LIMIT * spread).square()
    return (vast & (count < FEW_VALUES) & analysis.noise_std.isfinite()).any(1)


def _count_sensors(mask: Tensor, sensors: Tensor) -> Tensor:
    counts = torch.zeros(len(mask), int(sensors.max()) + 1, device=mask.device).index_add(
        1, sensors, mask.float()
    )
    return (counts > 0).sum(1)


def _combination(controls: list[Parameter], covariance: Tensor, samples: Tensor) -> str:
    """The best-determined direction: a product of powers if all values are positive, else a weighted sum."""
    direction = torch.linalg.eigh(covariance).eigenvectors[:, 0].cpu()
    centre = samples.mean(0).cpu()
    here, near = from_unit(tuple(controls), centre), from_unit(tuple(controls), centre + 1e-6)
    product = all(control.low > 0 for control in controls)
    weights = direction / ((near / here).log() if product else near - here)
    weights = weights / weights.abs().max() * weights[-1].sign()
    pairs = sorted(
        zip(weights.tolist(), (control.name for control in controls), strict=True),
        key=lambda pair: pair[0] < 0,
    )
    if not product:
        return " + ".join(f"{weight:.2g} {name}" for weight, name in pairs).replace("+ -", "− ")
    terms = (
        ("× " if w > 0 else "/ ") + (name if abs(w) > 0.75 else f"{name}^{abs(w):.1g}") for w, name in pairs
    )
    return " ".join(terms)[2:]
