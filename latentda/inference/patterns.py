"""Patterns in standardised residuals z (case, value) that noise does not make, however large it is.

They judge readings whose noise is estimated, because the estimate swallows the size of any misfit.
"""

import torch
from torch import Tensor


def patterns(z: Tensor, signal: Tensor, weights: Tensor, estimated: Tensor, fields: Tensor) -> Tensor:
    """(case, 2). `weights` standardise values, and are zero where they are not to be judged.

    `signal` is the prediction, and `estimated` the share of each variance that is estimated noise.
    """
    z, signal = z * (weights > 0), signal * weights

    def by_field(values: Tensor) -> Tensor:
        return z.new_zeros(len(z), int(fields.max()) + 1).index_add(1, fields, values)

    # In standard deviations: a wrong unit, sign or column makes residuals follow the prediction.
    scaled = (by_field(z * signal).abs() / by_field(signal.square()).sqrt()).nan_to_num(0).amax(1)

    # As -2 log likelihood ratio: shuffled or stuck readings are nearer their mean than the best fit.
    readings, counted = signal - z, (weights > 0).to(z)
    mean = (by_field(readings * weights) / by_field(weights.square())).nan_to_num(0)
    scatter = by_field((readings - mean[:, fields] * weights).square() + counted * (1 - estimated))
    unexplained = (by_field(counted) - 1) * (by_field(z.square()) / scatter).log()
    return torch.stack([scaled, unexplained.nan_to_num(0).amax(1)], 1)
