from dataclasses import replace

import gpytorch
import numpy as np
import pytest
import torch

import latentda as lda
from latentda.surrogates.pod_gpr import PodGprSurrogate, band_sizes
from latentda.surrogates.surrogate import unit_times
from latentda.training.basis import pod
from latentda.training.pod_gpr import SeparableProcess, regress

X = np.linspace(0, 1, 24)
QUICK = lda.PodGpr(modes=8, folds=1, iterations=12)


def wave(speed, height, times):
    return (2 + height * np.sin(3 * X - speed * times[:, None]))[:, None].astype("f4")


def waves(times):
    speed, height = np.random.default_rng(0).uniform(1, 2, (2, len(times)))
    return lda.Snapshots(
        tuple(map(str, range(len(times)))),
        ("u",),
        lda.Grid((X,)),
        {"speed": speed, "height": height},
        tuple(times),
        lambda index: wave(speed[index], height[index], times[index]),
    )


class DenseProcess(gpytorch.models.ExactGP):
    """The same prior as an ordinary GPyTorch model, on rows of parameters and time."""

    def __init__(self, process, inputs, values):
        super().__init__(inputs, values, process.likelihood)
        self.over_parameters, self.over_time = process.over_parameters, process.over_time

    def forward(self, inputs):
        covariance = (
            self.over_parameters(inputs[:, :-1]).to_dense() * self.over_time(inputs[:, -1:]).to_dense()
        )
        return gpytorch.distributions.MultivariateNormal(inputs.new_zeros(len(inputs)), covariance)


def rows(runs, times):
    return torch.cat([runs.repeat_interleave(len(times), 0), times.repeat(len(runs))[:, None]], 1)


def rough_values(runs, times, modes):
    phases = (runs @ torch.tensor([3.0, 1.0]).double())[:, None, None] + 2 * times[:, None]
    noise = torch.randn(len(runs), len(times), modes, generator=torch.Generator().manual_seed(1))
    return torch.sin(phases * torch.arange(1, modes + 1)) + 0.02 * noise


@pytest.mark.parametrize(("count", "frames"), [(12, 5), (30, 1), (45, 20)])
def test_the_export_equals_gpytorch_below_and_above_800_points(count, frames):
    points = torch.rand(count + 6, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    runs, unseen, times = points[:count], points[count:], unit_times(torch.arange(frames), frames)
    values = rough_values(runs, times, 3)
    surrogate = PodGprSurrogate(2, count, frames, 3, 1)
    surrogate.runs = runs
    processes = regress(surrogate, values, torch.ones(count, frames, dtype=torch.bool), 5, 0)

    for mode, process in enumerate(processes):
        mean = values[..., mode].mean(0)
        dense = DenseProcess(process, rows(runs, times), (values[..., mode] - mean).flatten()).eval()
        with torch.no_grad(), gpytorch.settings.max_cholesky_size(10_000):
            expected = dense(rows(unseen, times)).mean.view(len(unseen), frames) + mean
        torch.testing.assert_close(surrogate.features(unseen, times)[..., mode], expected.float())


def test_the_likelihood_and_its_gradient_equal_the_dense_ones_above_800_points():
    runs = torch.rand(45, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    times, process = unit_times(torch.arange(20), 20), SeparableProcess(2)
    values = rough_values(runs, times, 2)
    normal = torch.distributions.MultivariateNormal(
        torch.zeros(900).double(), process.covariance(runs, times).to_dense()
    )
    expected = -2 * normal.log_prob(values.flatten(0, 1).T).sum() / values.numel() - np.log(2 * np.pi)
    deviance = process.deviance(runs, times, values)
    torch.testing.assert_close(deviance, expected)
    gradients = (torch.autograd.grad(each, list(process.parameters())) for each in (deviance, expected))
    torch.testing.assert_close(*gradients)


def test_pod_agrees_with_a_dense_svd():
    generator = torch.Generator().manual_seed(0)
    left, right = (torch.linalg.qr(torch.randn(size, 150, generator=generator)).Q for size in (200, 500))
    frames = left * 0.85 ** torch.arange(150) @ right.T
    overlap = torch.linalg.svd(frames, full_matrices=False).Vh[:12] @ pod(frames, 12, generator)
    torch.testing.assert_close(overlap.abs(), torch.eye(12), atol=1e-3, rtol=0)


def test_bands_cover_every_mode_once():
    assert all(sum(band_sizes(modes)) == modes and min(band_sizes(modes)) > 0 for modes in range(1, 70))


@pytest.mark.parametrize("lengths", [[8] * 30, [8, 5, 3] * 10], ids=["shared", "ragged"])
def test_a_saved_model_predicts_and_calibrates_an_unseen_run(lengths, tmp_path):
    times = np.linspace(0, 1, 8)
    lda.fit(waves([times[:length] for length in lengths]), QUICK).save(tmp_path)
    model, truth = lda.load(tmp_path), {"speed": np.array([1.4]), "height": np.array([1.6])}
    np.testing.assert_allclose(model.predict(truth).read_run(0), wave(1.4, 1.6, times), atol=0.03)

    unseen = replace(waves([times]), parameters=truth, read_run=lambda _: wave(1.4, 1.6, times))
    result = lda.evaluate(model, unseen, method="plain_adam", cost="plain").calibration
    np.testing.assert_allclose(result.estimate, [[1.4, 1.6]], atol=0.02)


def test_steady_runs():
    model = lda.fit(replace(waves([np.ones(1)] * 30), times=None), QUICK)
    predicted = model.predict({"speed": 1.4, "height": 1.6}).read_run(0)
    np.testing.assert_allclose(predicted, wave(1.4, 1.6, np.ones(1)), atol=0.005)


def test_too_many_runs_are_refused_before_any_is_read():
    with pytest.raises(lda.InputError, match="limited to 2,000 runs"):
        lda.fit(replace(waves([np.arange(2.0)] * 2001), read_run=None), "pod_gpr")
