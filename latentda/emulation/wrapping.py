"""A user's own torch callable, standing in for a trained surrogate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from latentda.core.domain import NOWHERE, Domain, Grid
from latentda.core.errors import InputError
from latentda.core.layout import OutputLayout
from latentda.core.parameters import Parameter, ParameterSpace, from_unit, sobol_points
from latentda.core.priors import DesignPrior
from latentda.core.scales import Scales
from latentda.core.snapshots import Snapshots
from latentda.emulation.held_out import FEWEST_RUNS, gather_held_out
from latentda.emulation.intake import store_runs
from latentda.emulation.model import Model
from latentda.surrogates.surrogate import Readout, Surrogate, unit_times


class FunctionSurrogate(Surrogate):
    def __init__(
        self,
        function: Callable[..., Tensor],
        space: ParameterSpace,
        layout: OutputLayout,
        dtype: torch.dtype,
        device: str,
    ) -> None:
        super().__init__()
        self.function, self.space, self.layout, self.home = function, space, layout, device
        self.readout = Readout(layout.size, None).to(dtype)

    def features(self, parameters: Tensor, times: Tensor) -> Tensor:
        values = (
            from_unit(self.space.parameters, parameters)
            .repeat_interleave(len(times), 0)
            .to(self.home, self.readout.mean.dtype)
        )
        arguments = dict(zip(self.space.names, values.unbind(1), strict=True))
        if self.layout.times is not None:
            frames = (times * (self.layout.frame_count - 1)).round().long().to(self.home)
            arguments["time"] = torch.tensor(self.layout.times).to(values)[frames].repeat(len(parameters))
        fields = self.function(**arguments)
        if fields.numel() != len(values) * self.layout.size:
            layout = self.layout
            axes, shape = "field, *domain", (len(layout.fields), *layout.domain.shape)
            if layout.named:
                axes, shape = "value", (layout.size,)
            raise InputError(
                f"The function returned shape {tuple(fields.shape)}, but (batch, {axes}) is "
                f"{(len(values), *shape)}."
            )
        return fields.reshape(len(parameters), len(times), -1).to(self.readout.mean)


@torch.no_grad()
def wrap(
    function: Callable[..., Tensor],
    ranges: Mapping[str, tuple[float, float]],
    *,
    domain: Domain | Sequence[ArrayLike] | None = None,
    fields: Sequence[str] = ("value",),
    times: ArrayLike | None = None,
    validation: Snapshots | None = None,
    dtype: torch.dtype = torch.float64,
    device: str = "cpu",
) -> Model:
    """A model from a differentiable `function` of each parameter, and `time`, as keywords of shape (batch,).

    It returns fields as (batch, field, y, x). `domain` may be a grid's coordinates, as [x, y]. Without one,
    `fields` names series or numbers, returned as (batch, output). `validation` runs give the domain, outputs
    and times, and measure the function's error; without them it is taken as exact. Its arguments have
    `dtype` and are on `device`.
    """
    space = ParameterSpace(tuple(Parameter(name, float(a), float(b)) for name, (a, b) in ranges.items()))
    prior = DesignPrior.uniform(len(ranges))
    if validation is None:
        layout = _declared_layout(domain, tuple(fields), times)
        surrogate = FunctionSurrogate(function, space, layout, dtype, device)
        return Model(surrogate, space, prior, replace(layout, spread=_spread(surrogate)))

    validation = validation.without_repeats()
    if len(validation) < FEWEST_RUNS:
        raise InputError(f"Give at least {FEWEST_RUNS} validation runs, or none.")
    store, layout = store_runs(validation)
    surrogate = FunctionSurrogate(function, space, layout, dtype, device)
    parameters = space.to_unit(
        {n: v for n, v in validation.parameters.items() if n in ranges}, validation.source
    )
    held_out = gather_held_out(store, layout, parameters, [(surrogate, np.arange(len(store)))], seed=0)
    return Model(surrogate, space, prior, layout, held_out)


def _declared_layout(
    domain: Domain | Sequence[ArrayLike] | None, names: tuple[str, ...], times: ArrayLike | None
) -> OutputLayout:
    knots = None if times is None else np.unique(np.asarray(times, float))
    spread, scales = np.ones(len(names)), Scales.plain(len(names))
    if domain is None:
        series, numbers = ((), names) if knots is None else (names, ())
        return OutputLayout((), NOWHERE, knots, spread, np.zeros((0, 0), bool), scales, {}, series, numbers)
    if not isinstance(domain, Domain):
        domain = Grid(tuple(np.asarray(nodes, float) for nodes in domain))
    return OutputLayout(
        names, domain, knots, spread, np.zeros((len(names), len(domain.points)), bool), scales
    )


def _spread(surrogate: FunctionSurrogate) -> np.ndarray:
    """(output,): over a few points of the ranges, at the first and the last time."""
    layout = surrogate.layout
    times = unit_times(torch.tensor([0, layout.frame_count - 1]), layout.frame_count)
    variance = surrogate(sobol_points(16, len(surrogate.space.names)), times).var(0).mean(0).double().numpy()
    spread = np.sqrt(np.add.reduceat(variance, layout.starts) / layout.sizes)
    return np.where(np.isfinite(spread) & (spread > 0), spread, 1.0)
