"""Gauss-Newton against NIST's certified nonlinear regressions, from NIST's own starting points."""

import re

import numpy as np
import pandas as pd
import pytest
import torch

import latentda as lda
from latentda.inference.laplace import covariance_from
from latentda.inference.methods.gauss_newton import gauss_newton
from latentda.observing.groups import group_cases
from latentda.observing.matching import match_columns
from latentda.workflows.calibrate import make_calibrator

MODELS = {
    "Misra1a": lambda x, a, b: a * (1 - torch.exp(-b * x)),
    "BoxBOD": lambda x, a, b: a * (1 - torch.exp(-b * x)),
    "Bennett5": lambda x, a, b, c: a * (b + x) ** (-1 / c),
    "Eckerle4": lambda x, a, b, c: a / b * torch.exp(-0.5 * ((x - c) / b) ** 2),
    "MGH09": lambda x, a, b, c, d: a * (x**2 + x * b) / (x**2 + x * c + d),
    "Rat43": lambda x, a, b, c, d: a / (1 + torch.exp(b - c * x)) ** (1 / d),
    "Thurber": lambda x, a, b, c, d, e, f, g: (
        (a + b * x + c * x**2 + d * x**3) / (1 + e * x + f * x**2 + g * x**3)
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_certified_values_and_standard_deviations(reference_data, name):
    text = (reference_data / "nist" / f"{name}.dat").read_text()
    table = np.array([row.split() for row in re.findall(r"^\s*b\d =(.*)$", text, re.M)], float)
    start, certified, deviation = table[:, 1:].T
    noise = float(re.search(r"Residual Standard Deviation:\s*(\S+)", text)[1])
    y, x = np.loadtxt(text.splitlines()[60:]).T
    low, high = np.sort([start / 4, start * 4], axis=0)
    ranges = {f"b{index}": span for index, span in enumerate(zip(low, high, strict=True))}

    def function(**values):
        return MODELS[name](torch.tensor(np.unique(x)), *(column[:, None] for column in values.values()))

    model = lda.wrap(function, ranges, domain=[np.unique(x)])
    observations = lda.read_observations(pd.DataFrame({"x": x, "value": y}), noise)
    method = lda.GaussNewton(iterations=2000, tolerance=1e-10)
    calibrator = make_calibrator(
        model, list(ranges), method, None, {"cost": "plain", "background_scale": np.inf}
    )
    (group,) = group_cases(observations, match_columns(observations, model.layout), model.layout, None)
    builder, cases = calibrator.prepare(group, torch.zeros(1, len(ranges)).double())
    first = torch.tensor((start - low) / (high - low))[None]
    problem = builder.at(cases, first).problem

    solution = gauss_newton(problem, first, method)

    assert solution.converged.all()
    estimate = low + (high - low) * solution.estimate[0].numpy()
    assert np.abs((estimate - certified) / deviation).max() < 1e-3
    variance = covariance_from(problem.linearise(solution.estimate)[2])[0].diagonal().numpy()
    np.testing.assert_allclose((high - low) * np.sqrt(variance), deviation, rtol=2e-3)
