"""Experiments 1 and 7: a surrogate's forward accuracy and its latent space, on the test cases."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from latentda.core.snapshots import Snapshots
from latentda.emulation.model import Model
from latentda.paper.assimilate import predict_run
from latentda.surrogates.latent import LatentSurrogate
from latentda.training.metrics import RelativeL2


def forward_accuracy(model: Model, test: Snapshots) -> pd.DataFrame:
    """Relative L2 errors in per cent: of encoding and decoding a frame, and of predicting it."""
    surrogate, reconstruction, prediction = model.surrogate, RelativeL2(), RelativeL2()
    for case in range(len(test)):
        true = test.read_run(case)
        features = surrogate.readout.encode(_frames(model, true))
        if isinstance(surrogate, LatentSurrogate):
            features = surrogate.decoder(surrogate.encoder(features))
        reconstruction.add(model.predictor.fields(surrogate.readout(features)), true)
        prediction.add(predict_run(model, test, case, {}), true)
    errors = {"reconstruction": reconstruction, "prediction": prediction}
    return pd.DataFrame([{name: 100 * float(metric.compute()) for name, metric in errors.items()}])


def latent_space(model: Model, test: Snapshots) -> dict[str, pd.DataFrame]:
    """Its separability and roughness, and every frame on its first two principal components."""
    assert isinstance(model.surrogate, LatentSurrogate)
    runs = [model.surrogate.encode(_frames(model, test.read_run(n))).numpy() for n in range(len(test))]
    codes, lengths = np.concatenate(runs).astype(float), [len(run) for run in runs]
    # The scale of each latent coordinate is arbitrary.
    codes = (codes - codes.mean(0)) / codes.std(0).clip(1e-30)
    runs = np.split(codes, np.cumsum(lengths)[:-1])
    components = codes @ np.linalg.svd(codes, full_matrices=False).Vh[:2].T
    paths = {
        "case": np.repeat(test.cases, lengths),
        "frame": np.concatenate([np.arange(length) for length in lengths]),
        "first_component": components[:, 0],
        "second_component": components[:, -1],
    }
    metrics = {"separability": separability(runs), "roughness": roughness(runs)}
    return {"latent": pd.DataFrame([metrics]), "latent_paths": pd.DataFrame(paths)}


def separability(runs: list[np.ndarray]) -> float:
    """The share of the variance of the codes (frame, latent) that lies between cases, from 0 to 1."""
    codes = np.concatenate(runs)
    return float(1 - sum(len(run) * run.var(0).sum() for run in runs) / (len(codes) * codes.var(0).sum()))


def roughness(runs: list[np.ndarray]) -> float:
    """Second differences in time over first: 0 for uniform motion, √3 for white noise."""
    first, second = (np.concatenate([np.diff(run, order, 0) for run in runs]) for order in (1, 2))
    return float(np.sqrt(np.square(second).mean() / np.square(first).mean()))


def _frames(model: Model, run: np.ndarray) -> Tensor:
    """(frame, value), scaled, with solid cells at their mean as in training."""
    frames = model.layout.value_scales.scaled(torch.tensor(run).flatten(1)).float()
    return frames.where(frames.isfinite(), model.surrogate.readout.mean)
