import copy

import numpy as np
import pytest
import torch
from torch import nn

import latentda as lda
from latentda.surrogates.dense import perceptron
from latentda.training.data import FrameData, Frames
from latentda.training.modules import CAEModule, OACAEModule, RegressorModule
from latentda.training.settings import TrainingSettings
from latentda.training.soap import SOAP
from latentda.training.stages import StageRunner


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_oacae_at_alpha_zero_is_the_cae():
    encoder, decoder, head = perceptron(6, 8, 3), perceptron(3, 8, 6), perceptron(3, 2)
    inputs, features = torch.randn(10, 2), torch.randn(10, 6)
    plain = CAEModule(lda.CAE(), encoder, decoder).loss(inputs, features)
    zero, paper = (
        OACAEModule(lda.OACAE(alpha=a), encoder, decoder, head).loss(inputs, features) for a in (0, 0.05)
    )
    assert zero == plain
    torch.testing.assert_close(paper - plain, 0.05 * (head(encoder(features)) - inputs).square().mean())


def test_the_regressor_stage_leaves_the_decoder_and_its_buffers_alone(tmp_path):
    regressor, decoder = perceptron(2, 8, 3), nn.Sequential(nn.Linear(3, 6), nn.BatchNorm1d(6))
    before = copy.deepcopy((regressor.state_dict(), decoder.state_dict()))
    frames = Frames(torch.randn(40, 5), torch.randn(40, 6), torch.zeros(40, 2))
    stage = RegressorModule(lda.OACAE(latent_size=3), regressor, decoder).train()

    StageRunner(TrainingSettings(progress=False), tmp_path).run(
        "regressor", stage, FrameData(frames, frames, 8, 5, 0), 2
    )

    torch.testing.assert_close(decoder.state_dict(), before[1], rtol=0, atol=0)
    assert not regressor[0].weight.equal(before[0]["0.weight"])


def test_the_best_epoch_is_kept_not_the_last(tmp_path):
    inputs, features = torch.zeros(40, 1), torch.ones(40, 4)
    training, validation = (Frames(inputs, sign * features, torch.zeros(40, 2)) for sign in (1, -1))
    encoder = nn.Linear(4, 1, bias=False).requires_grad_(False)
    nn.init.zeros_(encoder.weight)
    stage, runner = (
        CAEModule(lda.CAE(), encoder, nn.Linear(1, 4)),
        StageRunner(TrainingSettings(progress=False), tmp_path),
    )

    runner.run("autoencoder", stage, FrameData(training, validation, 8, 20, 0), 4)

    losses = [epoch["validation_loss"] for epoch in runner.history["autoencoder"]]
    assert np.argmin(losses) < len(losses) - 1
    assert stage.loss(inputs, -features).item() == pytest.approx(min(losses))


def test_soap_solves_an_ill_conditioned_regression_that_adam_does_not():
    rotation = torch.linalg.qr(torch.randn(12, 12)).Q
    inputs = torch.randn(200, 12) * torch.logspace(0, -2.5, 12) @ rotation
    targets = inputs @ torch.randn(12, 5)

    def final_loss(make):
        weights = torch.zeros(5, 12, requires_grad=True)
        optimizer = make([weights])
        for step in range(300):
            optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / 300)
            optimizer.zero_grad()
            (loss := (inputs @ weights.T - targets).square().mean()).backward()
            optimizer.step()
        return loss.item()

    assert final_loss(lambda w: SOAP(w, 0.05, 0.0)) < final_loss(torch.optim.Adam) / 100
