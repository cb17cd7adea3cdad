"""What can be wrong with a calibration, found from its residuals and posterior, and said in words."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from latentda.assimilation.analysis import Analysis
from latentda.assimilation.laplace import covariance_from
from latentda.assimilation.outliers import DEVIATION, channel_excess, misfit_level
from latentda.assimilation.rehearsal import Worst
from latentda.assimilation.sites import Sites
from latentda.core.layout import FieldLayout
from latentda.core.parameters import Parameter, from_unit

UNDETERMINED, UNSEPARATED = 0.5, 0.2
"""How wide a posterior may be, beside a flat prior on the range: for one control, and for tied controls."""
NOISE_LIMIT = 3.0
"""Estimated noise this many times a field's spread is more likely a wrong unit."""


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
    patterned = analysis.scale_error > max(4.5, 1.6 * worst.scale_error)
    misfit = large | patterned | (analysis.noise_std > NOISE_LIMIT * spread).any(1)

    for case in misfit.nonzero()[:, 0].tolist():
        size = float(z[case, seen[case]].square().mean().sqrt())
        finding = (
            f"The best fit leaves residuals {size:.3g} times what noise and surrogate error explain"
            if large[case]
            else "The readings are out of scale with the best fit, in a way that noise does not explain"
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


def undetermined(controls: tuple[Parameter, ...], samples: Tensor, covariance: Tensor) -> Iterator[Verdict]:
    """From one case's samples (sample, control) and unbounded covariance, in unit coordinates."""
    width, spread = samples.std(0) * 12**0.5, covariance.diagonal().sqrt()
    # A control is tied to others if it would be far better known were they given.
    tied = spread * covariance_from(covariance[None])[0].diagonal().sqrt() > 3
    linked = (covariance / spread / spread[:, None]).abs() > 0.8
    tied &= (linked & tied & (width > UNSEPARATED)).any(1)
    if len(partners := tied.nonzero()[:, 0].tolist()) > 1:
        names = tuple(controls[n].name for n in partners)
        formula = _combination([controls[n] for n in partners], covariance[tied][:, tied], samples[:, tied])
        explanation = (
            f"These observations hardly separate {' and '.join(names)}: they fix only {formula}. "
            "Give one of them as known, or a prior."
        )
        yield Verdict("undetermined", f"only {formula}", explanation, names)
    for n in ((width > UNDETERMINED) & ~(tied & (len(partners) > 1))).nonzero()[:, 0].tolist():
        name = controls[n].name
        explanation = f"These observations say little about {name}. `latentda place` finds sensors that do."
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
