"""The training stages as LightningModules around plain networks.

Every loss is a mean on normalised values.
"""

from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import mse_loss
from torchmetrics import MeanMetric

from latentda.surrogates.dense import MixingRegressor
from latentda.training.settings import OACAE
from latentda.training.soap import SOAP


class Stage(LightningModule):
    """What the stages share. A batch is `inputs` (frame, parameter + 1) and `features` (frame, feature)."""

    def __init__(self, recipe: OACAE) -> None:
        super().__init__()
        self.recipe = recipe
        self.train_loss, self.validation_loss = MeanMetric("disable"), MeanMetric("disable")
        self.history: list[dict[str, float]] = []

    def loss(self, inputs: Tensor, features: Tensor) -> Tensor:
        raise NotImplementedError

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        loss = self.loss(*batch)
        self.train_loss.update(loss.detach())
        return loss

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        self.validation_loss.update(self.loss(*batch), len(batch[0]))

    def on_validation_epoch_end(self) -> None:
        metrics = {"train_loss": self.train_loss, "validation_loss": self.validation_loss}
        self.history.append({name: float(metric.compute()) for name, metric in metrics.items()})
        self.log("validation_loss", self.history[-1]["validation_loss"], logger=False, sync_dist=True)
        for metric in metrics.values():
            metric.reset()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["history"] = self.history

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history = checkpoint["history"]

    def configure_optimizers(self) -> Any:
        weights, recipe = [each for each in self.parameters() if each.requires_grad], self.recipe
        optimizer = (
            torch.optim.AdamW(weights, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)
            if recipe.optimizer == "adam"
            else SOAP(weights, recipe.learning_rate, recipe.weight_decay)
        )
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda n: min(1, (n + 1) / 40) * (1 - n / steps)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


class CAEModule(Stage):
    """‖x − dec(enc x)‖²."""

    def __init__(self, recipe: OACAE, encoder: nn.Module, decoder: nn.Module) -> None:
        super().__init__(recipe)
        self.encoder, self.decoder = encoder, decoder

    def loss(self, inputs: Tensor, features: Tensor) -> Tensor:
        return mse_loss(self.decoder(self.encoder(features)), features)


class OACAEModule(CAEModule):
    """‖x − dec(z)‖² + α‖θ − head(z)‖², with z = enc x."""

    def __init__(self, recipe: OACAE, encoder: nn.Module, decoder: nn.Module, head: nn.Module) -> None:
        super().__init__(recipe, encoder, decoder)
        self.head = head

    def loss(self, inputs: Tensor, features: Tensor) -> Tensor:
        codes = self.encoder(features)
        return mse_loss(self.decoder(codes), features) + self.recipe.alpha * mse_loss(
            self.head(codes), inputs
        )


class RegressorModule(Stage):
    """‖x − dec(mlp θ)‖² + β‖z − mlp θ‖², with the decoder frozen. Its inputs are θ followed by z."""

    def __init__(self, recipe: OACAE, regressor: nn.Module, decoder: nn.Module) -> None:
        super().__init__(recipe)
        self.regressor, self.decoder = regressor, decoder.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "RegressorModule":
        super().train(mode)
        self.decoder.eval()  # or normalisation layers would go on updating their buffers
        return self

    def loss(self, inputs: Tensor, features: Tensor) -> Tensor:
        size = self.recipe.latent_size
        predicted, codes = self.regressor(inputs[:, :-size]), inputs[:, -size:]
        return mse_loss(self.decoder(predicted), features) + self.recipe.beta * mse_loss(predicted, codes)


class RefinementModule(Stage):
    """Regressor and decoder together, on each frame's error norm.

    Unlike its square, the norm does not let a few frames that cannot be predicted take over the network.
    """

    def __init__(self, recipe: OACAE, regressor: nn.Module, decoder: nn.Module) -> None:
        super().__init__(recipe)
        self.regressor, self.decoder = regressor, decoder.requires_grad_(True).train()

    def loss(self, inputs: Tensor, features: Tensor) -> Tensor:
        error = ((self.decoder(self.regressor(inputs)) - features).square().mean(1) + 1e-12).sqrt().mean()
        if self.training and isinstance(self.regressor, MixingRegressor):
            return error * (1 + 5 * self.recipe.rank_penalty * self.regressor.rank())
        return error
