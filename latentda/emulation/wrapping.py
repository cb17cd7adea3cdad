"""A user's own torch callable, standing in for a trained surrogate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from latentda.core.domain import Domain, Grid
from latentda.core.errors import InputError
from latentda.core.layout import FieldLayout
from latentda.core.parameters import Parameter, ParameterSpace, from_unit, sobol_points
from latentda.core.snapshots import Snapshots
from latentda.emulation.held_out import FEWEST_RUNS, gather_held_out
from latentda.emulation.model import Model
from latentda.emulation.store import common_times, store_runs
from latentda.surrogates.surrogate import Readout, Surrogate, unit_times


class FunctionSurrogate(Surrogate):
    def __init__(
        self,
        function: Callable[..., Tensor],
        space: ParameterSpace,
        layout: FieldLayout,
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
            expected = len(values), len(self.layout.fields), *self.layout.domain.shape
            raise InputError(
                f"The function returned shape {tuple(fields.shape)}, but (batch, field, *domain) is "
                f"{expected}."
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

    It returns fields as (batch, field, y, x). `domain` may be a grid's coordinates, as [x, y]. `validation`
    runs give the domain, fields and times, and measure the function's error; without them it is taken as
    exact. Its arguments have `dtype` and are on `device`.
    """
    space = ParameterSpace.uniform(
        tuple(Parameter(name, float(low), float(high)) for name, (low, high) in ranges.items())
    )
    if validation is not None:
        validation = validation.without_repeats()
        if len(validation) < FEWEST_RUNS:
            raise InputError(f"Give at least {FEWEST_RUNS} validation runs, or none.")
        store, layout = store_runs(validation, common_times(validation))
        surrogate = FunctionSurrogate(function, space, layout, dtype, device)
        parameters = space.to_unit(
            {n: v for n, v in validation.parameters.items() if n in ranges}, validation.source
        )
        held_out = gather_held_out(store, parameters, [(surrogate, np.arange(len(store)))], seed=0)
        return Model(surrogate, space, layout, held_out)

    if domain is None:
        raise InputError("Give the function's domain, such as domain=[x, y], or validation runs.")
    if not isinstance(domain, Domain):
        domain = Grid(tuple(np.asarray(nodes, float) for nodes in domain))
    knots = None if times is None else np.unique(np.asarray(times, float))
    solid = np.zeros((len(fields), len(domain.points)), bool)
    layout = FieldLayout(tuple(fields), domain, knots, np.ones(len(fields)), solid)
    surrogate = FunctionSurrogate(function, space, layout, dtype, device)
    design = sobol_points(16, len(ranges))
    frames = surrogate(design, unit_times(torch.tensor([0, layout.frame_count - 1]), layout.frame_count))
    spread = frames.unflatten(2, solid.shape).std(0).square().mean((0, 2)).sqrt().double().numpy()
    return Model(
        surrogate, space, replace(layout, spread=np.where(np.isfinite(spread) & (spread > 0), spread, 1.0))
    )
