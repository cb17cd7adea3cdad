"""Drawing fields on any domain: a curve in 1-D, a map in 2-D, and a map of the middle slice in 3-D."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.transforms import offset_copy

from latentda.core.domain import Domain, Grid
from latentda.report.figures import BLUE, BOTTOM, GREY, INK, LEFT, TOP, WIDTH, add_axes, label

MOST_FIELDS = 4
MOST_SENSORS = 300
"""More markers than this would hide the field."""
MOST_SLENDER = 25
"""A domain longer than this many times its width is drawn stretched, and says so."""
COLOUR_BAR = 0.8
NAME_TAG = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5}
# Where a plane cuts a tetrahedron, by how many corners lie below it: triangles, each as three cut edges.
CUTS = {
    1: [[(0, 1), (0, 2), (0, 3)]],
    2: [[(0, 2), (0, 3), (1, 3)], [(0, 2), (1, 3), (1, 2)]],
    3: [[(0, 3), (1, 3), (2, 3)]],
}


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    colours: str

    @classmethod
    def of(cls, *arrays: np.ndarray, colours: str | None = None) -> "Scale":
        """Unless `colours` are given, values with much of both signs get a map that is centred on zero."""
        finite = np.concatenate([values[np.isfinite(values)] for values in arrays])
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
        if colours is None and min(-low, high) > 0.2 * (reach := max(-low, high)):
            return cls(-reach, reach, "RdBu_r")
        return cls(low, high if high > low else low + (abs(low) or 1), colours or "viridis")

    @classmethod
    def about_zero(cls, values: np.ndarray) -> "Scale":
        reach = cls.of(np.abs(values), np.zeros(1)).high
        return cls(-reach, reach, "PuOr_r")


@dataclass(frozen=True, eq=False)
class Panel:
    title: str
    values: np.ndarray  # (point,), NaN in solid cells
    scale: Scale | None = None
    sensors: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))  # (sensor, axis)
    names: Sequence[str] = ()
    """Of the sensors, to be written beside them."""


class View:
    """The line or plane of a domain that is shown. Its vertices are weighted sums of the domain's points."""

    def __init__(self, domain: Domain, units: Mapping[str, str]) -> None:
        self.domain, self.units = domain, units
        points, extent = domain.points, np.ptp(domain.points, axis=0)
        self.axes = [int(n) for n in np.flatnonzero(extent)] or [0]
        self.indices, self.weights = np.arange(len(points))[:, None], np.ones((len(points), 1))
        self.triangles: np.ndarray | None = None
        self.note = self.sensor_remark = ""
        if len(self.axes) == 3:
            across = self.axes.pop(2 - int(extent[::-1].argmin()))
            self.note = f" (slice at {label(domain.axes[across], units)} = {self._slice(across):.3g})"
            self.sensor_remark = " They are projected onto the slice."
        elif len(self.axes) == 1:
            self.indices = np.argsort(points[:, self.axes[0]])[:, None]
        elif not isinstance(domain, Grid):
            self.triangles = domain.simplices
        self.aspect = 2.0
        if len(self.axes) == 2:
            width, height = np.ptp(domain.bounds[self.axes], axis=1)
            self.aspect = float(np.clip(width / height, 1 / MOST_SLENDER, MOST_SLENDER))
            self.note += "" if self.aspect == width / height else " (not to scale)"

    def _slice(self, across: int) -> float:
        along = self.domain.points[:, across]
        if isinstance(self.domain, Grid):
            nodes = self.domain.coordinates[across]
            level = nodes[len(nodes) // 2]
            self.indices, self.weights = self.indices[along == level], self.weights[along == level]
            return float(level)
        level, cells = (along.min() + along.max()) / 2, self.domain.simplices
        cells = np.take_along_axis(cells, along[cells].argsort(1), 1)
        below = (along[cells] < level).sum(1)
        self.indices = np.concatenate([cells[below == n][:, cut].reshape(-1, 2) for n, cut in CUTS.items()])
        start, end = along[self.indices].T
        self.weights = np.stack([end - level, level - start], -1) / (end - start)[:, None]
        self.triangles = np.arange(len(self.indices)).reshape(-1, 3)
        return float(level)

    def sample(self, values: np.ndarray) -> np.ndarray:
        return (values[self.indices] * self.weights).sum(-1)

    def draw(self, axes: Axes, panel: Panel) -> ScalarMappable | None:
        """Returns what a colour bar should describe, if anything."""
        values, names = self.sample(panel.values), [self.domain.axes[n] for n in self.axes]
        scale, drawn = panel.scale or Scale.of(values), None
        places = [self.sample(self.domain.points[:, n]) for n in self.axes]
        axes.set_title(panel.title)
        axes.set_xlabel(label(names[0], self.units) + self.note)
        if len(self.axes) == 1:
            axes.plot(places[0], values, color=BLUE, marker="." if len(values) < 30 else "")
            margin = 0.05 * (scale.high - scale.low)
            axes.set_ylim(scale.low - margin, scale.high + margin)
        else:
            drawn = self._paint(axes, places, values, scale)
            axes.set(ylabel=label(names[1], self.units), xlim=self.domain.bounds[self.axes[0]])
            axes.set_ylim(self.domain.bounds[self.axes[1]])
            axes.set_facecolor(GREY)  # or solid cells would pass for zeros
            axes.spines[:].set_visible(True)
        if 0 < len(panel.sensors) <= MOST_SENSORS:
            marks = panel.sensors[:, self.axes]
            if len(self.axes) == 1:
                marks = np.c_[marks, np.interp(marks[:, 0], places[0], values)]
            axes.plot(*marks.T, "o", color="white", markeredgecolor=INK, markersize=4.5, clip_on=False)
            beside = offset_copy(axes.transData, cast(Figure, axes.figure), 4, 0, "points")
            for name, (x, y) in zip(panel.names, marks, strict=False):
                axes.text(x, y, name, transform=beside, va="center", size=7, bbox=NAME_TAG)
        return drawn

    def _paint(
        self, axes: Axes, places: list[np.ndarray], values: np.ndarray, scale: Scale
    ) -> ScalarMappable:
        x, y = places
        if self.triangles is not None:
            solid = np.isnan(values[self.triangles]).any(1)
            drawn: ScalarMappable = axes.tripcolor(
                x, y, np.nan_to_num(values), triangles=self.triangles, mask=solid, shading="gouraud"
            )
        else:
            x, y = np.unique(x), np.unique(y)
            drawn = axes.pcolormesh(x, y, values.reshape(len(y), len(x)), shading="nearest")
        drawn.set_cmap(scale.colours)
        drawn.set_clim(scale.low, scale.high)
        return drawn


def field_figure(
    view: View, groups: Sequence[Sequence[Panel]], below: float = 0.0, large: bool = False
) -> Figure:
    """Panels at true aspect, with room `below`. Each group is a row or, on a wide domain, a column.

    With `large`, a wide domain takes the figure's whole width.
    """
    size, wide = len(groups[0]), view.aspect > 2.2
    if wide or size == 1:
        columns = min(len(groups), (1 if large or view.aspect > 7 else 2) if wide else 3)
        cells = [(g // columns * size + n, g % columns) for g in range(len(groups)) for n in range(size)]
    else:
        columns = 4 if size == 2 and len(groups) > 2 else size
        cells = [divmod(n, columns) for n in range(len(groups) * size)]
    pitch = WIDTH / min(columns, 3)  # more columns widen the figure
    width = min(
        pitch - LEFT - (COLOUR_BAR if len(view.axes) == 2 else 0.2),
        (2.2 if len(view.axes) == 1 else 3.2) * view.aspect,
    )
    height = width / view.aspect
    step = TOP + height + BOTTOM - 0.08
    figure = Figure((columns * pitch, (max(cells)[0] + 1) * step + below))
    for (row, column), panel in zip(cells, (panel for group in groups for panel in group), strict=True):
        left, top = LEFT + column * pitch, TOP + row * step
        axes = add_axes(figure, left, top, width, height)
        if height < 0.7:
            axes.locator_params("y", nbins=2)
        if (drawn := view.draw(axes, panel)) is not None:
            bar = add_axes(figure, left + width + 0.08, top, 0.1, height)
            ticks = MaxNLocator(4 if height > 0.7 else 2)
            figure.colorbar(drawn, bar, ticks=ticks, format=FuncFormatter(_bar_tick))
    return figure


def _bar_tick(value: float, _: int) -> str:
    """Leading zeros would run off the figure's edge."""
    if 0 < abs(value) < 1e-3:
        return np.format_float_scientific(value, precision=5, trim="-", exp_digits=1).replace(".e", "e")
    return f"{value:.6g}"


def comparison(view: View, fields: Sequence[str], true: np.ndarray, other: np.ndarray, word: str) -> Figure:
    """Truth, another version of it called `word`, and their difference, from (field, point) each."""
    groups = []
    for name, first, second in zip(fields[:MOST_FIELDS], true, other, strict=False):
        shared, title = Scale.of(view.sample(first), view.sample(second)), label(name, view.units)
        groups.append(
            [
                Panel(f"True {title}", first, shared),
                Panel(f"{word} {title}", second, shared),
                Panel(f"Error in {title}", second - first, Scale.about_zero(view.sample(second - first))),
            ]
        )
    return field_figure(view, groups)


def moment(times: np.ndarray | None, frame: int, units: Mapping[str, str]) -> str:
    """A phrase such as ' at time 2 s', or nothing for a steady field."""
    return "" if times is None else f" at time {times[frame]:.4g} {units.get('time', '')}".rstrip()
