"""Gauss-Newton against NIST's certified nonlinear regressions, from NIST's own starting points."""

import re

import numpy as np
import pandas as pd
import pytest
import torch

import latentda as lda
from latentda.inference.laplace import covariance_from
from latentda.inference.methods.registry import solver_for
from latentda.inference.methods.solver import solve
from latentda.inference.settling import cost_at
from latentda.observing.groups import group_cases
from latentda.observing.matching import match_columns
from latentda.workflows.posing import Cases
from latentda.workflows.request import Request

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
    request = Request.checked(model, list(ranges), method=method, cost="plain", background_scale=np.inf)
    groups = group_cases(
        observations, match_columns(observations, model.layout, model.space), model.layout, None
    )
    task = lda.Calibrator(model).pose(request, groups, Cases(("0",), model.prior.mean[None], {})).task
    first = torch.tensor((start - low) / (high - low))[None]
    problem = cost_at(task, first).problem

    solution = solve(problem, first, solver_for(method))

    assert solution.converged.all()
    estimate = low + (high - low) * solution.estimate[0].numpy()
    assert np.abs((estimate - certified) / deviation).max() < 1e-3
    variance = covariance_from(problem.linearise(solution.estimate)[2])[0].diagonal().numpy()
    np.testing.assert_allclose((high - low) * np.sqrt(variance), deviation, rtol=2e-3)
