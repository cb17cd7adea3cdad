"""Which unknowns a posterior leaves loose, and which it fixes only in combination."""

import math

import torch
from torch import Tensor

from latentda.checks import thresholds, verdicts
from latentda.checks.verdicts import MOST_NAMED, Verdict
from latentda.core.parameters import Parameter, from_unit
from latentda.inference.laplace import covariance_from


def widths(samples: Tensor) -> Tensor:
    """Of `samples` (..., sample, unknown), as shares of the width of a flat prior on the range."""
    return samples.std(-2) * math.sqrt(12)


def undetermined(unknowns: tuple[Parameter, ...], samples: Tensor, covariance: Tensor) -> list[Verdict]:
    """From one problem's samples (sample, unknown) and unbounded covariance, in unit coordinates."""
    width = widths(samples)
    tied = _tied(covariance, width)
    found = verdicts.uninformed(
        [unknowns[n].name for n in ((width > thresholds.LOOSE_WIDTH) & ~tied).nonzero()[:, 0].tolist()]
    )
    if not tied.any():
        return found
    partners, block = [unknowns[n] for n in tied.nonzero()[:, 0].tolist()], covariance[tied][:, tied]
    narrow_directions = int((12 * torch.linalg.eigvalsh(block) < thresholds.TIED_WIDTH**2).sum())
    fixed = max(min(narrow_directions, len(partners) - 1), 1)
    formula = (
        _combination(partners, block, samples[:, tied]) if fixed == 1 and len(partners) < MOST_NAMED else None
    )
    return [verdicts.unseparated(tuple(each.name for each in partners), fixed, formula), *found]


def _tied(covariance: Tensor, width: Tensor) -> Tensor:
    """(unknown,): at least two, or none."""
    spread = covariance.diagonal().sqrt()
    spread_given_others = covariance_from(covariance[None])[0].diagonal().rsqrt()
    tied = spread > thresholds.TIED_GAIN * spread_given_others
    linked = (covariance / spread / spread[:, None]).abs() > thresholds.TIED_CORRELATION
    tied &= (linked & tied & (width > thresholds.TIED_WIDTH)).any(1)
    return tied & (tied.sum() > 1)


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
