"""Training one latent surrogate: autoencoder, regressor, refinement."""

import numpy as np
import torch
from torch import Tensor

from latentda.core.domain import Grid
from latentda.core.errors import InputError
from latentda.core.layout import OutputLayout
from latentda.emulation.store import RunStore
from latentda.surrogates.dense import perceptron
from latentda.surrogates.latent import LatentSurrogate
from latentda.training.basis import learn_readout
from latentda.training.data import FrameData, Frames
from latentda.training.modules import CAEModule, OACAEModule, RefinementModule, RegressorModule, Stage
from latentda.training.settings import OACAE
from latentda.training.stages import StageRunner


def train_network(
    recipe: OACAE,
    store: RunStore,
    parameters: Tensor,
    layout: OutputLayout,
    split: tuple[np.ndarray, np.ndarray],
    runner: StageRunner,
    name: str,
    seed: int,
) -> LatentSurrogate:
    """Train on the first runs of `split`; the second choose the best epoch."""
    if recipe.modes is None and (layout.named or not isinstance(layout.domain, Grid)):
        found = "has series or numbers" if layout.named else "is on a mesh"
        raise InputError(f"Convolutional networks need a grid, but the data {found}. Use surrogate=oacae.")
    count, fields = parameters.shape[1], len(layout.fields)
    readout = learn_readout(store, split[0], layout, recipe.modes, seed)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        shape = list(layout.domain.shape)
        surrogate = LatentSurrogate(
            count, fields, shape, readout.modes, recipe.width, recipe.latent_size, len(layout.named)
        )
        head = perceptron(recipe.latent_size, 64, count + 1)
    surrogate.readout = readout
    encoder, decoder, regressor = surrogate.encoder, surrogate.decoder, surrogate.regressor
    training, validation = (Frames.of(store, parameters, runs, readout) for runs in split)

    def run(label: str, stage: Stage, epochs: int, training: Frames, validation: Frames) -> None:
        data = FrameData(training, validation, recipe.batch_size, recipe.epoch_batches, seed)
        runner.run(f"{name}/{label}", stage, data, epochs)

    autoencoder = (
        OACAEModule(recipe, encoder, decoder, head) if recipe.alpha else CAEModule(recipe, encoder, decoder)
    )
    run("autoencoder", autoencoder, recipe.autoencoder_epochs, training, validation)
    coded = training.with_codes(encoder), validation.with_codes(encoder)
    run("regressor", RegressorModule(recipe, regressor, decoder), recipe.regressor_epochs, *coded)
    if recipe.refine:
        run(
            "refinement",
            RefinementModule(recipe, regressor, decoder),
            recipe.refine_epochs,
            training,
            validation,
        )
    return surrogate.eval().requires_grad_(False)
