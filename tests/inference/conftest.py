from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch

import latentda as lda


@dataclass
class Linear:
    """y = A(t) c + noise, with a normal prior: everything about it is known in closed form."""

    model: lda.Model
    table: pd.DataFrame
    matrix: np.ndarray
    noise = 0.3
    prior_mean = np.array([0.5, -0.4, 0.2])
    prior_std = np.array([1.0, 0.5, 0.8])
    names = ("a", "b", "c")

    @property
    def priors(self):
        pairs = zip(self.names, self.prior_mean, self.prior_std, strict=True)
        return {name: lda.Prior(mean=mean, std=std) for name, mean, std in pairs}

    def posterior(self, noise_covariance=None, rows=slice(None)):
        matrix, values = self.matrix[rows], self.table.value.to_numpy()[rows]
        precision = np.linalg.inv(
            self.noise**2 * np.eye(len(values)) if noise_covariance is None else noise_covariance
        )
        covariance = np.linalg.inv(matrix.T @ precision @ matrix + np.diag(self.prior_std**-2))
        return covariance @ (matrix.T @ precision @ values + self.prior_mean / self.prior_std**2), covariance


@pytest.fixture(scope="session")
def linear():
    x, times = np.linspace(0, 1, 5), np.array([0.0, 1.0, 2.0])

    def function(a, b, c, time):
        along = torch.tensor(x)
        return a[:, None] * along + (b * (1 + time))[:, None] * along**2 + (c * time)[:, None]

    model = lda.wrap(function, dict.fromkeys("abc", (-10, 10)), domain=[x], times=times)
    t, along = np.repeat(times, len(x)), np.tile(x, len(times))
    matrix = np.c_[along, (1 + t) * along**2, t]
    values = matrix @ [1.0, -0.2, 0.6] + Linear.noise * np.random.default_rng(0).standard_normal(len(t))
    return Linear(model, pd.DataFrame({"time": t, "x": along, "value": values}), matrix)


@pytest.fixture
def measure(unseen, sensors):
    """A table of one unseen run's noisy readings, and the run's true parameters."""

    def table_and_truth(case=3, noise=0.01, runs=unseen):
        (readings,) = lda.observe(
            runs.select([case]), lda.ObservationDesign(sensors, noise_std=noise)
        ).readings
        columns = np.c_[readings.times, readings.positions, readings.values]
        truth = np.array([values[case] for values in runs.parameters.values()])
        return pd.DataFrame(columns, columns=["time", "x", "y", "u", "v"]), truth

    return table_and_truth
