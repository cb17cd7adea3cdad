"""Error and coverage when sensors or simulator are slightly wrong, and only the white noise is stated.

Models and simulated runs are kept under --out, so a second run only calibrates.
"""

import argparse
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from bench_accuracy import CAVITY_SENSORS, PROBE_TIMES, trained
from imperfections import KINDS, Flow, Setup, readings
from scipy.interpolate import CubicSpline, RegularGridInterpolator
from scipy.stats import qmc

import latentda as lda

PUFF = {"speed": (0.3, 0.8), "diffusivity": (0.004, 0.016), "mass": (0.5, 1.5)}
CASES = 100


def puff(parameters: np.ndarray, positions: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Carried along x, and spreading."""
    speed, diffusivity, mass = parameters
    width = 0.01 + 2 * diffusivity * times[:, None]
    along, across = positions[..., 0] - 0.1 - speed * times[:, None], positions[..., 1] - 0.5
    return (mass * 0.01 / width * np.exp(-(along**2 + across**2) / (2 * width)))[..., None]


def plume(out: Path) -> tuple[lda.Model, list[Flow], pd.DataFrame, dict[str, Setup]]:
    axis, times, (low, high) = (
        np.linspace(0, 1, 41),
        np.linspace(0.1, 1, 16),
        np.transpose(list(PUFF.values())),
    )
    design, points = (
        qmc.scale(qmc.Halton(3, seed=0).random(96), low, high),
        np.dstack(np.meshgrid(axis, axis)),
    )
    fields = np.stack([puff(row, points.reshape(1, -1, 2), times).reshape(-1, 41, 41) for row in design])
    variables = {name: ("case", column) for name, column in zip(PUFF, design.T, strict=True)}
    runs = xr.Dataset(
        {"c": (("case", "time", "y", "x"), fields), **variables}, {"time": times, "y": axis, "x": axis}
    )
    truth = low + (high - low) * np.random.default_rng(1).uniform(0.1, 0.9, (CASES, 3))
    sensors = (np.random.default_rng(0).uniform([0.15, 0.25], [0.9, 0.75], (12, 2)) * 40).round() / 40
    setup = Setup(sensors, times, noise=0.01, clock=0.02, position=0.006, wander=0.01, memory=0.25)
    model = trained(lda.read_snapshots(runs), "oacae", out / "plume")
    return (
        model,
        [partial(puff, row) for row in truth],
        pd.DataFrame(truth, columns=list(PUFF)),
        {"192": setup},
    )


def flows_of(runs: lda.Snapshots) -> Iterator[Flow]:
    """Cubic in time and linear in space."""

    def read(index: int, positions: np.ndarray, times: np.ndarray) -> np.ndarray:
        frames = CubicSpline(runs.times_of(index), runs.read_run(index))(times)
        frames = frames.reshape(len(times), len(runs.fields), *runs.domain.shape).transpose(0, 3, 2, 1)
        axes = np.arange(len(times)), *runs.domain.coordinates
        frame = np.broadcast_to(axes[0][:, None, None], (*positions.shape[:2], 1))
        return RegularGridInterpolator(axes, frames, bounds_error=False, fill_value=None)(
            np.dstack([frame, positions])
        )

    return (partial(read, index) for index in range(len(runs)))


def simulated(path: Path, flow: lda.CavityFlow, **settings: int) -> lda.Snapshots:
    if not path.exists():
        lda.simulate(flow, path, **settings)
    return lda.read_snapshots(path)


def cavity_setups() -> dict[str, Setup]:
    few = Setup(
        np.array(CAVITY_SENSORS),
        np.linspace(0.5, 3.9, 8),
        0.01,
        clock=0.04,
        position=0.006,
        wander=0.006,
        memory=1.0,
    )
    return {"64": few, "1,000": replace(few, times=np.linspace(0.5, 3.9, 125))}


def score(
    model: lda.Model, flows: list[Flow], truth: pd.DataFrame, setup: Setup, kind: str, known: list[str]
) -> dict[str, float]:
    random = np.random.default_rng([2, KINDS.index(kind)])
    values = np.stack([readings(flow, setup, kind, random) for flow in flows])
    case, moment, sensor = np.indices(values.shape[:3]).reshape(3, -1)
    table = pd.DataFrame(values.reshape(len(case), -1), columns=model.layout.fields).assign(
        case=case, time=setup.times[moment], x=setup.positions[sensor, 0], y=setup.positions[sensor, 1]
    )
    start = time.perf_counter()
    result = lda.calibrate(
        model, lda.read_observations(table, setup.noise), {name: truth[name] for name in known}
    )
    true, span = (
        truth[list(result.controls)].to_numpy(),
        [model.space[n].high - model.space[n].low for n in result.controls],
    )
    return {
        "error": 100 * (abs(result.estimate - true) / span).mean(),
        "coverage": 100 * ((result.lower <= true) & (true <= result.upper)).mean(),
        "width": 100 * ((result.upper - result.lower) / span).mean(),
        "flagged": 100 * np.mean([any(v.kind != "undetermined" for v in each) for each in result.verdicts]),
        "with a finding": 100 * np.mean([bool(fit.findings) for fit in result.fits]),
        "seconds": time.perf_counter() - start,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flow", choices=["plume", "cavity", "coarse", "dam"])
    parser.add_argument("--dam", type=Path, nargs=2, help="the dam's runs, and further ones")
    parser.add_argument("--probes", type=Path)
    parser.add_argument("--kinds", nargs="+", default=KINDS)
    parser.add_argument("--out", type=Path, default=Path("outputs/bench-imperfect"))
    arguments = parser.parse_args()

    out, kinds, known = arguments.out, arguments.kinds, []
    if arguments.flow == "plume":
        model, flows, truth, setups = plume(out)
    else:
        if arguments.flow == "dam":
            runs, unseen = map(lda.read_snapshots, arguments.dam)
            low = runs.domain.points[runs.domain.points[:, 1] < 0.16]
            probes = (
                pd.read_csv(arguments.probes)[["x", "y"]].to_numpy()
                if arguments.probes
                else np.random.default_rng(0).permutation(low)[:24]
            )
            setups = {
                "384": Setup(
                    probes, np.array(PROBE_TIMES), 0.01, clock=0.04, position=0.003, wander=0.003, memory=1.0
                )
            }
            known = ["density", "viscosity"]
        else:
            cells = (
                16 if arguments.flow == "coarse" else 48
            )  # against 48, a simulator that really lacks physics
            runs = simulated(out / f"cavity-{cells}.nc", lda.CavityFlow(cells=cells), cases=96)
            unseen = simulated(out / "cavity-unseen.nc", lda.CavityFlow(), cases=CASES, seed=2)
            setups, kinds = cavity_setups(), ["clean"] if arguments.flow == "coarse" else kinds
        model, flows, truth = (
            trained(runs, "oacae", out / arguments.flow),
            list(flows_of(unseen)),
            pd.DataFrame(unseen.parameters),
        )
    rows = {
        (size, kind): score(model, flows, truth, setup, kind, known)
        for size, setup in setups.items()
        for kind in kinds
    }
    print(pd.DataFrame(rows).T.rename_axis(["readings", "kind"]).round(2).to_string())


if __name__ == "__main__":
    main()
