"""What all figures share. Fixed layouts and no pyplot keep a page quick beside its calibration."""

import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from PIL import Image

from latentda.core.writing import atomic

# Okabe and Ito's colours, which stay distinct under colour blindness.
BLUE, RED, GREEN, ORANGE, PINK, SKY = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"
INK, GREY = "#1c2430", "#b8bfc9"
WIDTH = 10.0
"""Of every figure, in inches like all lengths here, so that text has one size on a page."""
LEFT, TOP, BOTTOM = 0.85, 0.4, 0.55
LONGEST_NAME = 28

styled = matplotlib.rc_context(
    {
        # Users' names are text, whatever dollar signs they hold.
        "text.parse_math": False,
        "text.usetex": False,
        "axes.formatter.use_mathtext": False,
        "axes.formatter.useoffset": False,
        "axes.formatter.limits": (-4, 6),
        "axes.edgecolor": "#6b7380",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlelocation": "left",
        "axes.titlesize": 10,
        "axes.titley": 1.0,  # spares the search for a free place
        "figure.dpi": 120,
        "font.size": 9,
        "legend.frameon": False,
    }
)
"""Decorates each function that both makes and renders figures."""


def shorten(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4:,} more" if len(names) > 4 else "")


def label(name: str, units: Mapping[str, str]) -> str:
    return f"{shorten(name)} [{units[name]}]" if units.get(name) else shorten(name)


def add_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """`top` is measured down from the figure's upper edge."""
    across, down = figure.get_size_inches()
    axes = figure.add_axes((left / across, 1 - (top + height) / down, width / across, height / down))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 4, 5, 10]))
    return axes


def panels(count: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    """`count` axes of one `height`, row by row."""
    pitch, step = (WIDTH - 0.25) / columns, TOP + height + BOTTOM
    figure = Figure((WIDTH, 0.15 + -(-count // columns) * step))
    return figure, [
        add_axes(figure, LEFT + n % columns * pitch, 0.15 + TOP + n // columns * step, pitch - LEFT, height)
        for n in range(count)
    ]


def key(figure: Figure, axes: Axes, columns: int = 4) -> None:
    """The legend of `axes`, in the figure's upper right corner."""
    figure.legend(*axes.get_legend_handles_labels(), loc="upper right", ncols=columns, borderaxespad=0.1)


class RoundLogLocator(LogLocator):
    """A few round values on a logarithmic axis, even one that spans less than a decade."""

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        low, high = sorted((vmin, vmax))
        if high < 6 * low:
            return MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high)
        return LogLocator(subs=(1, 3) if high < 100 * low else (1,), numticks=6).tick_values(low, high)


def write_plainly(axis: Axis) -> None:
    """Each major tick's value in full, with no mathtext and no common factor."""
    axis.set_major_formatter(lambda value, _: _tick_text(value))
    axis.set_minor_locator(NullLocator())


def _tick_text(value: float) -> str:
    """With more than six digits only where a narrow axis needs them."""
    text = f"{value:g}" if float(f"{value:g}") == float(f"{value:.10g}") else f"{value:.10g}"
    return text.replace("-", "−", int(value < 0))


def make_logarithmic(axes: Axes, direction: str) -> None:
    """Along `x` or `y`. Values that are not positive, such as a first time of 0, are not drawn."""
    set_scale, axis = (axes.set_xscale, axes.xaxis) if direction == "x" else (axes.set_yscale, axes.yaxis)
    set_scale("log", nonpositive="mask")
    axis.set_major_locator(RoundLogLocator())
    write_plainly(axis)


def plot_decades(axes: Axes, values: Sequence[float] | np.ndarray, first: int = 1, **style: Any) -> None:
    """Positive values against their count, on a logarithmic axis."""
    values = np.asarray(values, float)
    make_logarithmic(axes, "y")
    axes.plot(first + np.arange(len(values)), np.where(values > 0, values, np.nan), **style)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))


def render(figure: Figure) -> Image.Image:
    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a script that the font lacks still shows in the tables
        canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    render(figure).save(buffer, "png", compress_level=1)
    return buffer.getvalue()


def write_png(figure: Figure, path: str | Path) -> None:
    with atomic(Path(path)) as scratch:
        render(figure).save(scratch, "png")
