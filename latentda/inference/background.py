"""The prior of the unknowns: a Gaussian background inside bounds, in unit coordinates."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from latentda.core.batch import SHARED, Batch
from latentda.core.errors import InputError
from latentda.core.parameters import Parameter, ParameterSpace
from latentda.core.priors import DesignPrior, Prior


@dataclass(frozen=True, eq=False)
class Background(Batch):
    """Gaussian in each control's own scale: its unit coordinate, its value, or its value's logarithm."""

    mean: Tensor  # (problem, control)
    root: Tensor = field(metadata=SHARED)  # (control, control): the Cholesky factor of B
    whitening: Tensor = field(metadata=SHARED)  # its inverse
    low: Tensor = field(metadata=SHARED)  # (control,)
    high: Tensor = field(metadata=SHARED)
    scales: Mapping[int, tuple[Parameter, bool]] = field(default_factory=dict)
    """The controls with a normal or log-normal prior, each with whether it is the log-normal."""

    def to_scale(self, unit: Tensor) -> Tensor:
        if not self.scales:
            return unit
        columns = list(unit.unbind(-1))
        for index, (parameter, log) in self.scales.items():
            value = parameter.from_unit(columns[index])
            columns[index] = value.clamp_min(1e-300).log() if log else value
        return torch.stack(columns, -1)

    def from_scale(self, scaled: Tensor) -> Tensor:
        columns = list(scaled.unbind(-1))
        for index, (parameter, log) in self.scales.items():
            columns[index] = parameter.to_unit(columns[index].exp() if log else columns[index])
        return self.clip(torch.stack(columns, -1))

    def clip(self, unit: Tensor) -> Tensor:
        return unit.clamp(self.low, self.high)

    def residual(self, unit: Tensor) -> Tensor:
        """The whitened distance of `unit` (problem, point, control) from the mean."""
        return (self.to_scale(unit) - self.mean[:, None]) @ self.whitening.T

    def centre(self) -> Tensor:
        return self.from_scale(self.mean)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        """(problem, count, control).

        Problems share their draws, so none depends on the others in its batch.
        """
        normal = torch.randn(count, len(self.root), generator=generator, dtype=torch.float64).to(self.root)
        return self.from_scale(self.mean[:, None] + normal @ self.root.T)

    def joint(self, unknowns: Tensor) -> "Background":
        """The prior of one problem of several experiments, whose `unknowns` are (experiment, control).

        Each experiment's controls have this prior. Given those in common, experiments are independent.
        """
        common, count = (unknowns == unknowns[0]).all(0), int(unknowns.max()) + 1
        covariance = self.root @ self.root.T
        through_common = covariance[:, common] @ torch.linalg.solve(
            covariance[common][:, common], covariance[common]
        )
        control = unknowns.new_zeros(count)
        control[unknowns] = torch.arange(unknowns.shape[1], device=unknowns.device)
        whole = through_common[control][:, control]
        whole[unknowns[:, :, None], unknowns[:, None]] = covariance
        scales = {n: self.scales[each] for n, each in enumerate(control.tolist()) if each in self.scales}
        bounds = {"low": self.low[control], "high": self.high[control]}
        return Background(self.mean[:, control], scales=scales, **bounds, **_factors(whole))

    def around(self, truth: Tensor, default: "Background", generator: torch.Generator) -> "Background":
        """The prior of a user who knew each row of `truth` as well as this one claims to know theirs."""
        given = list(self.scales)
        mean, root = default.mean[:1].repeat(len(truth), 1), default.root.clone()
        normal = torch.randn(truth.shape, generator=generator, dtype=torch.float64).to(truth)
        mean[:, given] = (self.to_scale(truth) + normal * self.root.diagonal())[:, given]
        covariance = _independent(root @ root.T, {index: self.root[index, index] for index in given})
        return replace(default, mean=mean, scales=self.scales, **_factors(covariance))


def make_background(
    space: ParameterSpace,
    design: DesignPrior,
    controls: list[int],
    priors: Mapping[str, Prior],
    scale: float,
    device: torch.device,
) -> Background:
    """The `design`'s mean and covariance, but for the controls that have `priors`. It has one row."""
    mean = design.mean[controls].clone()
    low, high = torch.zeros_like(mean), torch.ones_like(mean)
    covariance = design.covariance_of(controls) * min(scale, 1e24)
    scales, spreads = {}, {}
    for index, parameter in enumerate(space.parameters[control] for control in controls):
        if (prior := priors.get(parameter.name)) is None:
            continue
        limits = torch.tensor([prior.low, prior.high], dtype=torch.float64)
        low[index], high[index] = parameter.to_unit(limits).clamp(0, 1)
        if low[index] >= high[index]:
            raise InputError(
                f"The prior of {parameter.name} lies outside the model's range, {parameter.low:g} to "
                f"{parameter.high:g}. Check its units, or train on runs that reach it."
            )
        if prior.mean is not None and prior.std is not None:
            scales[index], mean[index], spreads[index] = (parameter, False), prior.mean, prior.std
        elif prior.median is not None and prior.log_std is not None:
            scales[index], spreads[index] = (parameter, True), prior.log_std
            mean[index] = torch.tensor(prior.median, dtype=torch.float64).log()
        else:
            mean[index] = (low[index] + high[index]) / 2
            spreads[index] = float(high[index] - low[index]) * (min(scale, 1e24) / 12) ** 0.5
    factors = _factors(_independent(covariance, spreads).to(device))
    return Background(
        mean[None].to(device), low=low.to(device), high=high.to(device), scales=scales, **factors
    )


def _independent(covariance: Tensor, spreads: Mapping[int, float | Tensor]) -> Tensor:
    for index, spread in spreads.items():
        covariance[index], covariance[:, index] = 0, 0
        covariance[index, index] = spread**2
    return covariance


def _factors(covariance: Tensor) -> dict[str, Tensor]:
    root = torch.linalg.cholesky(covariance)
    return {"root": root, "whitening": torch.linalg.inv(root)}
