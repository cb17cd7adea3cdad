"""The error of the forward map itself, as the held-out runs measure it."""

from torch import Tensor

from latentda.inference.errors.component import Component
from latentda.inference.task import Task

DIAGONAL_WEIGHT = 3.0
"""A few runs show only some of the ways in which errors go together. The rest would be averaged away as if
independent, so each value's own variance is counted several times beside the runs' covariance."""
FREEDOM = 6.0
"""Surrogate error has heavy tails: where a residual is large, its variance grows as in a Student-t."""


def surrogate_error(task: Task, at: Tensor, predicted: Tensor) -> Component:
    """Near the unknowns `at`, where the values are `predicted`. It includes the error between frames."""
    samples = [
        each.forward.error_samples(each.parameters(each.wiring.controls(at[:, None]))[:, 0], values[:, 0])
        for each, values in zip(task.experiments, task.split(predicted[:, None]), strict=True)
    ]
    return Component.of_samples(task.gather(samples))


def typical_surrogate_error(task: Task) -> Component:
    """Over all the runs, for use before anything is known of the unknowns."""
    return Component.of_independent(
        task.by_term(lambda each, values: each.forward.typical_error(values), task.observed)
    )


def unseen_surrogate_error(measured: Component, z: Tensor) -> Component:
    """What the `measured` error cannot show, given the standardised residuals."""
    return Component.of_independent(DIAGONAL_WEIGHT * measured.variance() * (1 + z.square() / FREEDOM))


def rounding_error(task: Task) -> Component:
    """It also keeps R invertible when the noise is zero."""
    return Component.of_independent(
        task.by_term(lambda each, values: each.forward.rounding_error(values), task.observed)
    )
