"""The correction's closed forms against Gaussian processes refitted without the runs in question."""

import pytest
import torch

from latentda.emulation.correction import Correction
from latentda.emulation.dictionary import learn_kernels
from latentda.emulation.kernels import NUGGETS
from latentda.emulation.neighbours import nearest_runs


@pytest.fixture(scope="module")
def fitted():
    generator = torch.Generator().manual_seed(0)
    runs = torch.rand(30, 2, generator=generator, dtype=torch.float64)
    truth = torch.sin(runs @ torch.tensor([[3.0, 6.0, 1.0], [2.0, 0.5, 5.0]]).double())
    truth += 0.03 * torch.randn(truth.shape, generator=generator)
    held_out = truth + 0.1 * torch.randn(truth.shape, generator=generator)
    return Correction(learn_kernels(runs, truth, generator, rounds=2), runs, truth, held_out), truth, held_out


def refit(fitted, value, without, points):
    """The mean and relative variance of one value's process at `points`, fitted without some runs."""
    correction, truth, held_out = fitted
    kept = [run for run in range(len(truth)) if run not in without]
    runs, kernel, nugget = correction.runs[kept], correction.kernel[value], NUGGETS[correction.nugget[value]]
    targets = (truth - correction.share * held_out - correction.offset)[kept, value]
    inverse = torch.linalg.inv(correction.kernels(runs, runs)[kernel] + nugget * torch.eye(len(kept)))
    cross = correction.kernels(points, runs)[kernel]
    prior = correction.kernels(points, points)[kernel].diagonal() + nugget
    return cross @ inverse @ targets + correction.offset[value], prior - (cross @ inverse * cross).sum(1)


@pytest.mark.parametrize("without", [[], [7]])
def test_prediction(fitted, without):
    points = torch.tensor([[0.3, 0.6], [0.9, 0.1]]).double()
    predicted = fitted[0](points, torch.zeros(2, 3), torch.tensor(without * 2) if without else None)
    torch.testing.assert_close(
        predicted, torch.stack([refit(fitted, n, without, points)[0] for n in range(3)], 1)
    )


def test_error_samples_do_not_know_the_run_left_out(fitted):
    correction, truth, held_out = fitted
    left_out, point = torch.tensor([7]), correction.runs[7:8]
    nearest, weights = nearest_runs(point, correction.runs, correction._metric, 29, left_out)
    samples = correction.error_samples(point, left_out)[0]
    compared = 0
    for value in range(3):
        for rank, run in enumerate(nearest[0].tolist()):
            target = (truth - correction.share * held_out)[:, value]
            same_kernel = [
                torch.isclose(
                    correction.errors[n, value],
                    target[n] - refit(fitted, value, [n], correction.runs[[n]])[0],
                )
                for n in (7, run)
            ]
            if all(same_kernel):
                mean, variance = refit(fitted, value, [7, run], correction.runs[[run]])
                expected = (target[run] - mean) * (
                    weights[0, rank] * refit(fitted, value, [7], point)[1] / variance
                ).sqrt()
                assert samples[rank, value] == pytest.approx(float(expected), rel=1e-5)
                compared += 1
    assert compared > 40


def test_kernels_find_the_one_direction_that_matters():
    generator = torch.Generator().manual_seed(0)
    runs = torch.rand(60, 3, generator=generator, dtype=torch.float64)
    values = torch.sin((runs[:, :1] - runs[:, 1:2]) * torch.linspace(2, 8, 40))
    correction = Correction(learn_kernels(runs, values, generator), runs, values, 0 * values)
    assert correction.errors.abs().median() < 0.01
    assert (
        abs(torch.linalg.eigh(correction._metric).eigenvectors[:, -1] @ torch.tensor([1.0, -1, 0]).double())
        > 1.4
    )


def test_kernels_follow_a_value_that_varies_only_at_one_end():
    generator = torch.Generator().manual_seed(0)
    runs = torch.rand(60, 2, generator=generator, dtype=torch.float64)
    values = (6 * runs[:, :1]).exp() * torch.sin(runs.sum(1, True) * torch.linspace(4, 12, 40))
    correction = Correction(learn_kernels(runs, values, generator), runs, values, 0 * values)
    ends = torch.tensor([[0.0, 0.5], [1.0, 0.5]]).double()
    quiet, lively = correction.kernels.variance(ends)[correction.kernel].T
    assert (lively / quiet).median() > 10
    torch.testing.assert_close(
        correction.kernels.variance(ends), correction.kernels(ends, ends).diagonal(0, 1, 2)
    )
