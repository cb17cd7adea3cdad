"""What is asked, before its errors are settled: readings, what is said of their noise, and a prior.

The values of a problem are those of each of its experiments in turn, term by term.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from latentda.core.batch import Batch
from latentda.inference.background import Background
from latentda.inference.errors.component import Component
from latentda.inference.errors.covariance import error_covariance
from latentda.inference.errors.readings import Gaussian, Measured
from latentda.inference.errors.systematic.geometry import Geometry
from latentda.inference.experiments import Experiments
from latentda.inference.problem import Problem, Term


@dataclass(frozen=True, eq=False)
class Instruments:
    """What measured each value. It is the same in all problems of a batch."""

    outputs: Tensor  # (value,)
    sensors: Tensor  # (value,): a sensor in another experiment is another sensor
    channels: Tensor  # (value,): the same number for one sensor's values of one output
    spread: Tensor  # (output,)
    time_ranks: Sequence[Tensor]  # for each term, (value of one experiment,)
    correlations: Sequence[Tensor | None]  # for each term, the noise's, between the values of one experiment
    geometries: Sequence[Geometry]
    """For each term, or none if systematic errors are not to be learnt."""
    tolerances: Mapping[str, Tensor]
    """(output,) for each systematic error that the user declared."""


@dataclass(frozen=True, eq=False)
class Task(Batch):
    observed: Tensor  # (problem, value). These three are the `Gaussian` form of what was `measured`.
    noise: Tensor
    unstated: Tensor
    measured: Measured
    prior: Background
    experiments: list[Experiments]
    instruments: Instruments
    robust: bool
    """Whether to resist outliers and heavy tails, as the paper's cost does not."""

    def reading(self, gaussian: Gaussian) -> "Task":
        return replace(self, observed=gaussian.observed, noise=gaussian.noise, unstated=gaussian.unstated)

    @property
    def has_fixed_errors(self) -> bool:
        """Whether R is the same wherever the answer lies."""
        return not self.robust and self.measured.is_fixed and not self.unstated.any()

    @property
    def is_joint(self) -> bool:
        return sum(each.wiring.experiments for each in self.experiments) > 1

    def split(self, values: Tensor) -> list[Tensor]:
        """From (problem, point, value) to (row, point, value) for each term."""
        parts = values.split([each.size * each.wiring.experiments for each in self.experiments], -1)
        return [each.wiring.by_row(part) for each, part in zip(self.experiments, parts, strict=True)]

    def gather(self, parts: Sequence[Tensor]) -> Tensor:
        """The inverse of `split`. A term with fewer points than another is padded with zeros."""
        joined = [each.wiring.by_problem(part) for each, part in zip(self.experiments, parts, strict=True)]
        if len(joined) == 1:
            return joined[0]
        points = max(part.shape[1] for part in joined)
        return torch.cat(
            [torch.nn.functional.pad(part, (0, 0, 0, points - part.shape[1])) for part in joined], -1
        )

    def by_term(self, function: Callable[[Experiments, Tensor], Tensor], values: Tensor) -> Tensor:
        """Apply to `values` (problem, value) a `function` from (row, value) to the same."""
        parts = zip(self.experiments, self.split(values[:, None]), strict=True)
        return self.gather([function(each, part[:, 0])[:, None] for each, part in parts])[:, 0]

    def predict(self, points: Tensor) -> Tensor:
        """From (problem, point, unknown) to (problem, point, value)."""
        return self.gather([each.predict(each.wiring.controls(points)) for each in self.experiments])

    def problem(self, errors: Component, correlated: bool = True) -> Problem:
        """The cost with these `errors`, which are taken as independent between experiments."""
        vectors = self.split(torch.stack([self.observed, errors.noise, errors.independent], 1))
        parts = self.experiments, vectors, self.split(errors.samples)
        terms = []
        for index, (experiments, vector, samples) in enumerate(zip(*parts, strict=True)):
            dtype, correlation = experiments.forward.dtype, self.instruments.correlations[index]
            observed, noise, independent = vector.to(dtype).unbind(1)
            correlation = correlation.to(dtype) if correlated and correlation is not None else None
            covariance = error_covariance(noise, independent, samples.to(dtype), correlation)
            terms.append(
                Term(experiments, observed.contiguous(), covariance, self.instruments.time_ranks[index])
            )
        return Problem(self.prior, terms)
