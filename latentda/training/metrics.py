"""How far predicted fields are from true ones."""

import numpy as np
import torch
from torch import Tensor
from torchmetrics import MeanMetric

from latentda.emulation.model import Model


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
    """Errors on runs held out from training: the relative L2 of all fields together, and of each.

    An offset, as of a temperature in kelvin, flatters those. So each is also measured against its `spread`.
    """
    assert model.held_out is not None
    store, fields = model.held_out.store, model.layout.fields
    overall, each = RelativeL2(), [RelativeL2() for _ in fields]
    squares = torch.zeros(len(fields), dtype=torch.float64)
    for run, present in enumerate(store.present):
        predicted, true = model.field_predictor.held_out_frames(run)[present], store.read(run)[present]
        overall.add(predicted, true)
        squares += (predicted - true).double().square().unflatten(1, (len(fields), -1)).sum((0, 2))
        for metric, *pair in zip(
            each, predicted.chunk(len(fields), 1), true.chunk(len(fields), 1), strict=True
        ):
            metric.add(*pair)
    by_field = {
        f"relative_l2/{name}": float(metric.compute())
        for name, metric in zip(fields, each, strict=True)
        if metric.weight > 0
    }
    counts = int(store.present.sum()) * (~model.layout.solid).sum(1)
    shares = np.sqrt(squares.numpy() / counts) / model.layout.spread
    of_spread = {f"of_spread/{name}": float(share) for name, share in zip(fields, shares, strict=True)}
    return {"relative_l2": float(overall.compute()), **by_field, **of_spread}
