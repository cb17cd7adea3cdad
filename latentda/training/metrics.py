"""How far predictions are from the true runs."""

import numpy as np
import torch
from torch import Tensor
from torchmetrics import MeanMetric

from latentda.emulation.model import Model

MOST_SAMPLED = 8192
"""Values of a frame whose relative errors are kept, for their median."""
CONSTANT = 1e-24
"""An output whose variance is below this share of its square differs between runs by rounding alone."""


class RelativeL2(MeanMetric):
    """The mean over frames of ‖predicted − true‖ / ‖true‖. Solid cells and all-zero frames do not count."""

    def add(self, predicted: Tensor | np.ndarray, true: Tensor | np.ndarray) -> "RelativeL2":
        predicted, true = torch.as_tensor(predicted).flatten(1), torch.as_tensor(true).flatten(1)
        error, size = (
            torch.linalg.vector_norm(part.nan_to_num(), dim=1, dtype=torch.float64)
            for part in (predicted - true, true)
        )
        self.update((error / size)[size > 0])
        return self


def held_out_errors(model: Model) -> dict[str, float]:
    """Errors on runs held out from training, by measure and output.

    `relative_l2` is the error's norm over the output's, on all runs together, so values near zero cannot
    inflate it. An offset, as of a temperature in kelvin, flatters it; `of_spread` is the error's norm over
    that of the runs' differences from their mean. For a logged output, `median_relative` shows how well the
    small values fare.
    """
    assert model.held_out is not None
    layout, store, predictor = model.layout, model.held_out.store, model.predictor
    fluid = np.r_[~layout.solid.ravel(), np.ones(len(layout.named), bool)]
    mean = sum(_physical(model, store.read(run), run) for run in range(len(store)))
    mean = mean / store.present.sum(0).clamp_min(1).numpy()[:, None]
    logged = np.flatnonzero(layout.value_scales.logged.numpy() & fluid)
    logged = logged[:: max(len(logged) // MOST_SAMPLED, 1)]

    sums, relative = np.zeros((3, layout.size)), []
    for run, present in enumerate(store.present.numpy()):
        true = _physical(model, store.read(run), run)[present]
        error = _physical(model, predictor.held_out_frames(run), run)[present] - true
        sums += [np.einsum("tv,tv->v", each, each) for each in (error, true, true - mean[present])]
        sizes = np.maximum(abs(true[:, logged]), layout.value_scales.floor.numpy()[logged]).clip(1e-300)
        relative.append(abs(error[:, logged]) / sizes)
    errors, sizes, variation = np.add.reduceat(sums * fluid, layout.starts, 1)

    metrics = {"relative_l2": float(np.sqrt(errors.sum() / sizes.sum().clip(1e-300)))}
    output_of, relative_errors = layout.output_of_value.numpy()[logged], np.concatenate(relative)
    for index, name in enumerate(layout.outputs):
        if sizes[index] > 0:
            metrics[f"relative_l2/{name}"] = float(np.sqrt(errors[index] / sizes[index]))
        varies = variation[index] > CONSTANT * sizes[index]
        metrics[f"of_spread/{name}"] = float(np.sqrt(errors[index] / variation[index])) if varies else 0.0
        if (own := output_of == index).any():
            metrics[f"median_relative/{name}"] = float(np.median(relative_errors[:, own]))
    return metrics


def _physical(model: Model, frames: Tensor, run: int) -> np.ndarray:
    """In double precision, and zero in the frames that the run lacks."""
    assert model.held_out is not None
    return model.predictor.physical(frames.double()) * model.held_out.store.present[run].numpy()[:, None]
