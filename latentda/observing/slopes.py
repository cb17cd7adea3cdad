"""How fast each observed value changes with its time and position, which is what an error in those does."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from latentda.core.domain import Grid
from latentda.core.layout import OutputLayout
from latentda.core.scales import Scales
from latentda.emulation.model import Model
from latentda.observing.forward import Forward
from latentda.observing.sites import Sites, fluid_stencil


class Slopes:
    """By central differences, over about one frame and one cell."""

    def __init__(self, model: Model, sites: Sites, device: torch.device, rough_will_do: bool = False) -> None:
        # A network's own slopes serve, and spare the fit of a correction.
        rough = model.surrogate.is_rough or not model.layout.is_field(sites.outputs).all()
        self._corrected = rough and not rough_will_do
        self._model, self._sites, self._device = replace(model), sites, device  # a copy, without its memory

    def __call__(self, parameters: Tensor, values: Tensor) -> Tensor:
        """(row, time and then each axis, value) at unit `parameters`, which predict these `values`."""
        slopes = values.new_zeros(len(values), 1 + self._sites.positions.shape[1], len(self._sites))
        if self._differences is None:
            return slopes
        moving, forward, scales = self._differences
        slopes.view(len(values), -1)[:, moving] = forward.scaled(parameters).to(slopes)
        return slopes * scales.slope(values)[:, None]

    @cached_property
    def _differences(self) -> tuple[Tensor, Forward, Scales] | None:
        """Which slopes there are, the map to them on the outputs' scales, and those scales."""
        model, sites, layout = self._model, self._sites, self._model.layout
        if sites.derived:
            return None
        ends = [_shifted(sites, layout, side) for side in (1, -1)]
        distance = (ends[0].times - ends[1].times) + (ends[0].positions - ends[1].positions).sum(1)
        if not len(moving := np.flatnonzero(distance > 0)):
            return None
        factors = np.r_[1 / distance[moving], -1 / distance[moving]]
        both = Sites.joined([end[moving] for end in ends])
        operator = both.linear_operator(layout, np.tile(np.arange(len(moving)), 2), 3, factors)
        operator.between_frames = False  # its error is not needed
        forward = Forward(model, lambda _: operator, torch.ones(len(moving)), self._corrected, self._device)
        scales = layout.scales[torch.from_numpy(sites.outputs)].to(self._device)
        return torch.from_numpy(moving).to(self._device), forward, scales


def _shifted(sites: Sites, layout: OutputLayout, side: int) -> Sites:
    """The sites moved in time, and then along each axis. One that cannot move stays."""
    knots, parts = layout.frame_times, []
    steps = np.diff(knots, append=knots[-1])[np.searchsorted(knots, sites.times).clip(1, len(knots)) - 1]
    later = (sites.times + side * steps / 2).clip(knots[0], knots[-1])
    stays = layout.is_number(sites.outputs) | (len(knots) == 1)
    parts.append(replace(sites, times=np.where(stays, sites.times, later)))
    for step in np.diag(_cell_sizes(layout))[: sites.positions.shape[1]]:
        moved = sites.positions + side * step / 2
        can_move = layout.is_field(sites.outputs) & fluid_stencil(layout, moved, sites.outputs)[1].any(1)
        parts.append(replace(sites, positions=np.where(can_move[:, None], moved, sites.positions)))
    return Sites.joined(parts)


def _cell_sizes(layout: OutputLayout) -> np.ndarray:
    domain = layout.domain
    if not domain.axes:
        return np.zeros(0)
    counts = domain.shape[::-1] if isinstance(domain, Grid) else len(domain.points) ** (1 / len(domain.axes))
    return np.ptp(domain.bounds, axis=1) / counts
