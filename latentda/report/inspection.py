"""What was understood of a user's runs, in words and as a contact sheet."""

from pathlib import Path

import numpy as np

from latentda.core.domain import Domain, Grid
from latentda.core.snapshots import Snapshots
from latentda.report.fields import MOST_FIELDS, Panel, Scale, View, field_figure, moment
from latentda.report.figures import label, shorten, styled, write_png

RUNS_SHOWN = 6
MOST_LEFT_OUT = 20


def describe(snapshots: Snapshots) -> str:
    """Reads no run."""
    units, domain, cases = snapshots.units, snapshots.domain, snapshots.cases

    def span(values: np.ndarray, name: str) -> str:
        low, high = values.min(), values.max()
        text = f"{low:.6g} to {high:.6g}" if low < high else f"always {low:.6g}"
        return f"{text} {units.get(name, '')}".rstrip()

    left_out = [f"{case}: {reason}" for case, reason in snapshots.left_out.items()]
    if len(left_out) > MOST_LEFT_OUT:
        left_out[MOST_LEFT_OUT:] = [f"and {len(left_out) - MOST_LEFT_OUT} more"]
    times = "steady"
    if snapshots.times is not None:
        fewest, most = min(map(len, snapshots.times)), max(map(len, snapshots.times))
        frames = str(most) if fewest == most else f"{fewest} to {most}"
        times = f"{frames} per run, {span(snapshots.all_times(), 'time')}"
    entries = {
        "source": [snapshots.source],
        "runs": [f"{len(cases)} ({', '.join(cases if len(cases) <= 4 else [*cases[:2], '…', cases[-1]])})"],
        "fields": [", ".join(f"{f} [{units[f]}]" if units.get(f) else f for f in snapshots.fields)],
        "domain": [
            _kind(domain),
            *(
                f"{axis}: {span(along, axis)}"
                for axis, along in zip(domain.axes, domain.points.T, strict=True)
            ),
        ],
        "times": [times],
        "parameters": [f"{name}: {span(values, name)}" for name, values in snapshots.parameters.items()],
        "left out": left_out,
    }
    return "\n".join(
        f"{'' if row else name:<12}{line}"
        for name, lines in entries.items()
        for row, line in enumerate(lines or ["none"])
    )


def _kind(domain: Domain) -> str:
    if isinstance(domain, Grid):
        return f"grid of {' × '.join(map(str, domain.shape[::-1]))} points ({' × '.join(domain.axes)})"
    cells = "no cells" if domain.cells is None else f"{len(domain.cells):,} cells"
    return f"mesh of {len(domain.points):,} points and {cells}"


@styled
def write_contact_sheet(snapshots: Snapshots, path: str | Path) -> None:
    """The last frame of a few runs that span the first varying parameter, each field on one scale."""
    varying = [values for values in snapshots.parameters.values() if np.ptp(values)]
    order = np.argsort(varying[0]) if varying else np.arange(len(snapshots))
    shown = order[np.linspace(0, len(order) - 1, min(RUNS_SHOWN, len(order))).round().astype(int)].tolist()
    frames = np.stack([snapshots.read_run(run)[-1, :MOST_FIELDS].copy() for run in shown])
    units, groups = snapshots.units, []
    scales = [Scale.of(values) for values in frames.swapaxes(0, 1)]
    for run, frame in zip(shown, frames, strict=True):
        when = moment(None if snapshots.times is None else snapshots.times[run], -1, units)
        case = shorten(f"case {snapshots.cases[run]}")
        groups.append(
            [
                Panel(f"{label(name, units)}, {case}{'' if n else when}", values, scale)
                for n, (name, values, scale) in enumerate(zip(snapshots.fields, frame, scales, strict=False))
            ]
        )
    write_png(field_figure(View(snapshots.domain, units), groups), path)
