"""Running one stage under Lightning, with checkpoints to resume from."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from tqdm import tqdm

from latentda.core.device import resolve_device
from latentda.core.errors import InputError
from latentda.training.data import FrameData
from latentda.training.modules import Stage
from latentda.training.settings import TrainingSettings

Log = Callable[[dict[str, float]], None]


@dataclass
class StageRunner:
    settings: TrainingSettings
    folder: Path
    log: Log | None = None
    history: dict[str, list[dict[str, float]]] = field(default_factory=dict)
    """Each stage's losses, epoch by epoch."""

    def run(self, name: str, stage: Stage, data: FrameData, epochs: int) -> None:
        """Train, or go on from the last checkpoint, and leave the best epoch's weights in `stage`."""
        folder, settings = self.folder / name, self.settings
        last, device = folder / "latest.ckpt", resolve_device(settings.device)
        keep: dict[str, Any] = {
            "dirpath": folder,
            "enable_version_counter": False,
            "save_on_train_epoch_end": True,
        }
        # Spawned processes cannot call back, so their losses are logged when the stage ends.
        live = self.log if settings.processes == 1 else None
        logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", module="lightning"
            )  # advice on workers, evaluation mode and GPUs
            Trainer(
                accelerator=device.type,
                devices=settings.processes if device.index is None else [device.index],
                # Spawning, unlike Lightning's default, does not replay the command line and so a whole sweep.
                strategy="ddp_spawn" if settings.processes > 1 else "auto",
                plugins=[LightningEnvironment()],  # inside a SLURM job, the job is still ours alone
                precision=settings.precision,  # type: ignore[arg-type]
                max_epochs=epochs,
                callbacks=[
                    _Progress(name, settings.progress, live),
                    ModelCheckpoint(
                        filename="best", monitor="validation_loss", save_weights_only=True, **keep
                    ),
                    ModelCheckpoint(filename=last.stem, **keep),
                ],
                logger=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                num_sanity_val_steps=0,
                use_distributed_sampler=False,
            ).fit(stage, datamodule=data, ckpt_path=last if last.exists() else None, weights_only=True)
        stage.cpu().load_state_dict(torch.load(folder / "best.ckpt", "cpu", weights_only=True)["state_dict"])
        if not all(weights.isfinite().all() for weights in stage.parameters()):
            raise InputError(f"Training diverged in {name}. Lower surrogate.learning_rate.")
        self.history[name] = torch.load(last, "cpu", weights_only=True)["history"]
        if self.log is not None and live is None:
            for losses in self.history[name]:
                self.log(_named(name, losses))


class _Progress(Callback):
    """One line per stage, where Lightning's own bar would redraw for every batch."""

    def __init__(self, name: str, shown: bool, log: Log | None) -> None:
        self.name, self.shown, self.report = name, shown, log

    def on_train_start(self, trainer: Trainer, stage: LightningModule) -> None:
        hidden = not (self.shown and trainer.is_global_zero)
        self.bar = tqdm(
            desc=f"{self.name:<22}",
            total=trainer.max_epochs,
            initial=trainer.current_epoch,
            unit="epoch",
            mininterval=1,
            disable=hidden,
        )

    def on_train_epoch_end(self, trainer: Trainer, stage: LightningModule) -> None:
        assert isinstance(stage, Stage)
        self.bar.set_postfix(loss=stage.history[-1]["validation_loss"], refresh=False)
        self.bar.update()
        if self.report is not None:
            self.report(_named(self.name, stage.history[-1]))

    def on_train_end(self, trainer: Trainer, stage: LightningModule) -> None:
        self.bar.close()


def _named(stage: str, losses: dict[str, float]) -> dict[str, float]:
    return {f"{stage}/{name}": value for name, value in losses.items()}
