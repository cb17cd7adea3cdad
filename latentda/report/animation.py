"""A run through time, as a GIF."""

from pathlib import Path

import numpy as np
from PIL import Image

from latentda.core.snapshots import Snapshots
from latentda.core.writing import atomic
from latentda.report.fields import MOST_FIELDS, Panel, Scale, View, field_figure, moment
from latentda.report.figures import label, render, styled

MOST_FRAMES = 60
SECONDS = 5.0


@styled
def write_animation(
    mean: Snapshots,
    path: str | Path,
    lower: Snapshots | None = None,
    upper: Snapshots | None = None,
    case: int = 0,
) -> None:
    """The run at index `case` on fixed colour scales and, given both ends of a band, the band's width."""
    times, view = mean.times_of(case), View(mean.domain, mean.units)
    shown = np.linspace(0, len(times) - 1, min(len(times), MOST_FRAMES)).round().astype(int)
    series: list[tuple[str, np.ndarray, str | None]] = [("{}", mean.read_run(case)[shown], None)]
    if lower is not None and upper is not None:
        series.append(("Band width, {}", upper.read_run(case)[shown] - lower.read_run(case)[shown], "magma"))
    columns = [
        [
            (title.format(label(name, mean.units)), run[:, n], Scale.of(run[:, n], colours=colours))
            for title, run, colours in series
        ]
        for n, name in enumerate(mean.fields[:MOST_FIELDS])
    ]

    images: list[Image.Image] = []
    for frame, index in enumerate(shown):
        groups = [[Panel(title, run[frame], scale) for title, run, scale in column] for column in columns]
        figure = field_figure(view, groups, below=0.3)
        when = moment(None if mean.times is None else times, index, mean.units)
        figure.text(0.5, 0.1 / figure.get_figheight(), f"Case {mean.cases[case]}{when}", ha="center", size=11)
        figure.set_dpi(90)
        images.append(render(figure))
    # The first frame's colour bars hold every colour, and one palette keeps the frames from flickering.
    palette = images[0].quantize()
    images = [image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images]
    duration = min(1000 * SECONDS / len(images), 500)
    with atomic(Path(path)) as scratch:
        images[0].save(scratch, "gif", save_all=True, append_images=images[1:], duration=duration, loop=0)
