"""From snapshots to a model: split by case, train the surrogates, and keep the evidence on their error."""

import hashlib
import tempfile
from contextlib import nullcontext
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from latentda.core.device import resolve_device
from latentda.core.errors import InputError, require_known
from latentda.core.layout import OutputLayout
from latentda.core.parameters import NOTHING_VARIES, ParameterSpace
from latentda.core.priors import DesignPrior
from latentda.core.snapshots import Snapshots
from latentda.emulation.held_out import FEWEST_RUNS, HeldOut, gather_held_out
from latentda.emulation.intake import store_runs
from latentda.emulation.model import Model
from latentda.emulation.resampling import common_times
from latentda.emulation.store import RunStore
from latentda.readers.names import natural_order
from latentda.surrogates.surrogate import Surrogate
from latentda.training.metrics import held_out_errors
from latentda.training.network import train_network
from latentda.training.pod_gpr import check_size, train_pod_gpr
from latentda.training.selection import best_calibrator
from latentda.training.settings import (
    OACAE,
    RECIPES,
    Auto,
    Best,
    GaussianProcess,
    PodGpr,
    Recipe,
    SurrogateRecipe,
    TrainingSettings,
)
from latentda.training.stages import Log, StageRunner
from latentda.training.trend import train_trend


def fit(
    snapshots: Snapshots,
    surrogate: str | Recipe = "auto",
    *,
    checkpoints: str | Path | None = None,
    log: Log | None = None,
    **settings: Any,
) -> Model:
    """Train a model. Further keywords are those of `TrainingSettings`.

    With a `checkpoints` folder, the same call resumes where it was killed. `log` receives each epoch's
    losses.
    """
    if isinstance(surrogate, str):
        require_known("surrogate", [surrogate], RECIPES)
        surrogate = RECIPES[surrogate]()
    surrogate.check()
    require_known("setting", settings, vars(TrainingSettings()))
    training = TrainingSettings(**settings)
    training.check()
    resolve_device(training.device)
    # So that the order of a table's rows does not change the model.
    snapshots = snapshots.select(
        sorted(range(len(snapshots)), key=lambda n: natural_order(snapshots.cases[n]))
    )
    if len(distinct := snapshots.without_repeats()) == 1 < len(snapshots):
        raise InputError(NOTHING_VARIES)
    if len(distinct) < 2 * FEWEST_RUNS:
        raise InputError(
            f"{snapshots.source} has {len(distinct)} usable runs with distinct parameters. "
            f"Training needs at least {2 * FEWEST_RUNS}, and some tens to be of use."
        )
    if isinstance(surrogate, Auto):
        surrogate = surrogate.chosen(bool(snapshots.fields))
    recipes: list[Any] = (
        [surrogate.network, surrogate.pod_gpr] if isinstance(surrogate, Best) else [surrogate]
    )
    times = common_times(distinct)
    if isinstance(recipes[-1], PodGpr):
        check_size(recipes[-1], len(distinct), 1 if times is None else len(times), snapshots.source)
    points = ParameterSpace.from_runs(distinct.parameters, allow_log=True).to_unit(distinct.parameters)
    store, layout = store_runs(distinct, points.numpy() if recipes[0].scale_outputs else None)
    with tempfile.TemporaryDirectory() if checkpoints is None else nullcontext(checkpoints) as folder:
        models = [_fit(distinct, store, layout, recipe, training, Path(folder), log) for recipe in recipes]
    return models[0] if len(models) == 1 else best_calibrator(models, training)


def split_by_case(count: int, recipe: SurrogateRecipe, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each fold, the runs that it trains on and those held out from it."""
    order = np.random.default_rng(seed).permutation(count)
    if recipe.folds == 1:
        held_out = [
            order[: np.clip(round(recipe.validation_share * count), FEWEST_RUNS, count - FEWEST_RUNS)]
        ]
    else:
        held_out = np.array_split(order, min(recipe.folds, count))
    return [(np.setdiff1d(order, runs), np.sort(runs)) for runs in held_out]


def _fit(
    snapshots: Snapshots,
    store: RunStore,
    layout: OutputLayout,
    recipe: SurrogateRecipe,
    settings: TrainingSettings,
    folder: Path,
    log: Log | None,
) -> Model:
    splits, everything = split_by_case(len(snapshots), recipe, settings.seed), np.arange(len(snapshots))
    seen = splits[0][0] if recipe.folds == 1 else everything
    space = ParameterSpace.from_runs(snapshots.select(seen).parameters, recipe.log_inputs)
    parameters = space.to_unit({name: snapshots.parameters[name] for name in space.names})

    # Checkpoints of other data or another recipe must never be resumed.
    identity = hashlib.sha256(
        repr((recipe, settings.seed, settings.precision, layout.spread.tolist())).encode()
    )
    for tensor in (parameters, store.centre, store.checksums):
        identity.update(tensor.numpy().tobytes())
    runner = StageRunner(settings, folder / identity.hexdigest()[:16], log)

    def train(name: str, split: tuple[np.ndarray, np.ndarray], seed: int) -> Surrogate:
        if isinstance(recipe, PodGpr):
            device = resolve_device(settings.device)
            return train_pod_gpr(recipe, store, parameters, layout, split[0], device, seed)
        if isinstance(recipe, GaussianProcess):
            return train_trend(recipe, store, parameters, layout, split[0], seed)
        assert isinstance(recipe, OACAE)
        return train_network(recipe, store, parameters, layout, split, runner, name, seed)

    if recipe.folds == 1:
        main = train("main", splits[0], settings.seed)
        folds = [(main, splits[0][1])]
    else:
        # No run is held out from the main surrogate, so a few of its own runs choose its best epoch.
        main = train("main", (everything, splits[0][1][:16]), settings.seed)
        folds = [
            (train(f"fold{index}", split, settings.seed + index), split[1])
            for index, split in enumerate(splits, 1)
        ]
    held_out = gather_held_out(store, layout, parameters, folds, settings.seed)
    coefficients = _coefficients(main, held_out) if recipe.corrects_fields or layout.named else None
    model = Model(main, space, DesignPrior.of(parameters[seen]), layout, held_out, coefficients)
    model.record.update(
        surrogate=recipe.name,
        version=version("latentda"),
        recipe=asdict(recipe),
        settings=asdict(settings),
        training_cases=[snapshots.cases[index] for index in seen],
        training_points=np.stack([snapshots.parameters[name][seen] for name in space.names], -1).tolist(),
        left_out=dict(snapshots.left_out),
        metrics=held_out_errors(model),
        history=runner.history,
    )
    return model


def _coefficients(surrogate: Surrogate, held_out: HeldOut) -> torch.Tensor:
    encode = surrogate.readout.encode
    runs = range(len(held_out.store))
    return torch.stack(
        [torch.stack([encode(held_out.store.read(n)), encode(held_out.predict_run(n))]) for n in runs], 1
    )
