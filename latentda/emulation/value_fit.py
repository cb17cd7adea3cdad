"""Choosing, for each value, the surrogate's share and the kernel and nugget of its Gaussian process.

All are chosen by marginal likelihood. Leave-one-out errors have a closed form: with weights w = K⁻¹y, run i
has the error wᵢ / (K⁻¹)ᵢᵢ (Rasmussen and Williams, Gaussian Processes for Machine Learning, eq. 5.12).
"""

from typing import NamedTuple

import torch
from torch import Tensor

from latentda.emulation.kernels import Spectrum


class ValueFit(NamedTuple):
    share: Tensor  # (value,)
    kernel: Tensor
    nugget: Tensor
    weights: Tensor  # (run, value)
    errors: Tensor  # (run, value): leave-one-out


class _Products(NamedTuple):
    """yᵀK⁻¹y, yᵀK⁻¹h and hᵀK⁻¹h as (kernel, nugget, value), for true values y and the surrogate's h."""

    yy: Tensor
    yh: Tensor
    hh: Tensor

    def unexplained(self, share: Tensor) -> Tensor:
        """The same product of y − share · h, kept above its rounding error."""
        return (self.yy - 2 * share * self.yh + share.square() * self.hh).maximum(1e-14 * self.yy)


def fit_values(spectrum: Spectrum, unseen: Tensor | None, truth: Tensor, held_out: Tensor) -> ValueFit:
    """From the runs' centred values (run, value), and the surrogate's held-out predictions of them.

    `unseen` is that of the kernels.
    """
    y, h = spectrum.vectors.mT @ truth, spectrum.vectors.mT @ held_out
    products = _Products(*(spectrum.inverse @ pair for pair in (y * y, y * h, h * h)))
    share = _share(spectrum, products)

    # Each kernel with its best nugget.
    deviance, nugget = spectrum.deviance(products.unexplained(share)).min(1)  # (kernel, value)
    each = torch.arange(len(nugget), device=nugget.device)[:, None], nugget
    targets = y - share * h
    solved = spectrum.inverse[each].mT * targets
    weights, variance = (
        spectrum.vectors @ solved,
        spectrum.leave_one_out_variance[each].mT,
    )  # (kernel, run, value)
    errors = weights * variance

    # A run's error is measured with the kernel that the other runs choose, or it would flatter the model.
    quadratic = (targets * solved).sum(1, True) - weights * errors
    log_determinant = -spectrum.inverse.log().sum(-1)[each][:, None] - variance.log()
    without_run = (len(truth) - 1) * quadratic.clamp_min(1e-300).log() + log_determinant
    if unseen is not None:
        without_run = without_run.where(unseen[..., None], torch.inf)
    others_choose = without_run.min(0, True).indices
    kernel = deviance.argmin(0)
    return ValueFit(
        share,
        kernel,
        nugget.gather(0, kernel[None])[0],
        weights.gather(0, kernel.expand(1, len(truth), -1))[0],
        errors.gather(0, others_choose)[0],
    )


def _share(spectrum: Spectrum, products: _Products) -> Tensor:
    """(value,): the generalised least-squares share under the best kernel, shrunk unless it clearly helps.

    A surrogate's errors mimic a shift of the parameters, which no weighting can undo. So it gets half its
    fitted share where it predicts no better than the process alone, and all where it is far better.
    """
    shares = (products.yh / products.hh.clamp_min(1e-300)).clamp(0, 1)
    deviance, best = spectrum.deviance(products.unexplained(shares)).flatten(0, 1).min(0)
    gain_per_run = (spectrum.deviance(products.yy).flatten(0, 1).amin(0) - deviance) / spectrum.vectors.shape[
        1
    ]
    return shares.flatten(0, 1).gather(0, best[None])[0] * gain_per_run.sigmoid()
