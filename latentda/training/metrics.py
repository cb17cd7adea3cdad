"""How far predicted fields are from true ones."""

import numpy as np
import torch
from torch import Tensor
from torchmetrics import MeanMetric

from latentda.surrogates.model import Model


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
    """Relative L2 errors on runs held out from training: of all fields together, and of each."""
    assert model.held_out is not None
    store, fields = model.held_out.store, model.layout.fields
    overall, each = RelativeL2(), [RelativeL2() for _ in fields]
    for run, present in enumerate(store.present):
        predicted, true = model.field_predictor.held_out_frames(run)[present], store.read(run)[present]
        overall.add(predicted, true)
        for metric, *pair in zip(
            each, predicted.chunk(len(fields), 1), true.chunk(len(fields), 1), strict=True
        ):
            metric.add(*pair)
    by_field = {
        f"relative_l2/{name}": float(metric.compute())
        for name, metric in zip(fields, each, strict=True)
        if metric.weight > 0
    }
    return {"relative_l2": float(overall.compute()), **by_field}
