"""Time and peak memory of every command on small and large inputs, and the time of its Python call."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial

import numpy as np
import pandas as pd
from plumes import plume_runs

import latentda as lda

SENSORS = np.array([[0.3, 0.25], [0.5, 0.35], [0.45, 0.55], [0.55, 0.75]])
ONE_EPOCH = (
    "surrogate.folds=1 surrogate.autoencoder_epochs=1 surrogate.regressor_epochs=1 surrogate.refine_epochs=1"
)
DATA = {
    "32², 2 parameters": {"count": 100, "side": 32, "frames": 8, "parameters": 2},
    "256², 2 parameters": {"count": 100, "side": 256, "frames": 8, "parameters": 2},
    "mesh of 10,000, 12 parameters": {"count": 300, "side": 100, "frames": 8, "parameters": 12, "mesh": True},
}
PEAK_MEMORY = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
"""Run by a small process, because on Linux a child starts with its parent's peak."""


def measure(label: str, command: str, call: Callable[[], object] | None = None) -> None:
    keys = [] if command == "--help" else ["overwrite=true"]
    start = time.perf_counter()
    arguments = [sys.executable, "-m", "latentda", *command.split(), *keys]
    process = subprocess.run([sys.executable, "-Sc", PEAK_MEMORY, *arguments], capture_output=True, text=True)
    middle = time.perf_counter()
    if process.returncode:
        sys.exit(f"latentda {command} failed:\n{process.stderr}")
    peak = int(process.stdout.split()[-1]) / 2**20
    python = "" if call is None or call() is None else f"{time.perf_counter() - middle:.2f}"
    print(f"| {label} | {middle - start:.1f} | {peak:.2f} | {python} |", flush=True)


def write_probes(runs: lda.Snapshots, positions: np.ndarray) -> None:
    seen = lda.observe(runs, lda.ObservationDesign(positions, noise_std=0.01)).readings
    tables = [
        pd.DataFrame(np.c_[r.times, r.positions, r.values], columns=[*"txyuv"]).assign(case=r.case)
        for r in seen
    ]
    pd.concat(tables).to_csv("probes.csv", index=False)


def calibration(label: str, file: str, method: str = "adam") -> None:
    command = (
        f"calibrate model=model observations.path={file} observations.noise_std=0.01 method={method} out=fit"
    )
    measure(
        f"calibrate, {label}",
        command,
        lambda: lda.calibrate(lda.load("model"), lda.read_observations(file, 0.01), method=method),
    )


def every_command(name: str, size: dict, thorough: bool) -> None:
    print(f"| **{name}** | | | |")
    unseen = partial(plume_runs, **size | {"seed": 1})
    lda.write_snapshots(plume_runs(**size), "runs.nc")
    lda.write_snapshots(unseen(count=40), "unseen.nc")
    measure("inspect", "inspect data.path=runs.nc out=sheet.png", partial(lda.read_snapshots, "runs.nc"))
    for surrogate in ("pod_gpr", "paper_oacae") if thorough else ():
        measure(f"train {surrogate}", f"train data.path=runs.nc surrogate={surrogate} out=model")
    measure("train", "train data.path=runs.nc out=model")
    for count in (1, 40, 1000):
        write_probes(unseen(count=count, side=64), SENSORS)
        calibration(f"4 sensors, {count} cases", "probes.csv")
        for method in ("gauss_newton", "enkf", "esmda", "mcmc") if thorough and count == 1 else ():
            calibration(f"4 sensors, 1 case, {method}", "probes.csv", method)
    calibration("whole fields at all times, 40 cases", "unseen.nc")
    points = unseen(count=40).parameters
    pd.DataFrame(points).to_csv("points.csv", index=False)
    measure(
        "predict, 40 cases",
        "predict model=model parameters=points.csv out=fields.nc",
        lambda: lda.load("model").predict(points).to_xarray(),
    )
    measure("predict with bands, 40 cases", "predict calibration=fit out=fields.nc")
    design = lda.ObservationDesign(noise_std=0.01)
    measure(
        "evaluate, whole fields, 40 cases",
        "evaluate model=model data.path=unseen.nc observations.noise_std=0.01 out=scores",
        lambda: lda.evaluate(lda.load("model"), lda.read_snapshots("unseen.nc"), None, design),
    )
    measure(
        "place",
        "place model=model observations.noise_std=0.01 out=sensors.csv",
        lambda: lda.place(lda.load("model"), None, design),
    )


def tenfold() -> None:
    """Pairs of rows that differ tenfold in one thing.

    Training is cut to an epoch, or its fixed cost would hide growth.
    """
    print("| **tenfold** | | | |")
    for count, side in ((400, 32), (40, 101), (40, 32)):
        lda.write_snapshots(plume_runs(count, side, 32, 2), "runs.nc")
        measure(f"train an epoch, {count} runs of {side}²", f"train data.path=runs.nc {ONE_EPOCH} out=model")
    for count, sensors in ((100, 3), (1000, 3), (100, 30), (100, 300)):
        write_probes(plume_runs(count, 32, 32, 2, seed=1), np.random.default_rng(0).random((sensors, 2)))
        calibration(f"{count} cases of {sensors} sensors", "probes.csv")


def larger_than_memory() -> None:
    lda.write_snapshots(plume_runs(256, 256, 64, 2), "runs.nc")
    measure("train an epoch on 8 GiB", f"train data.path=runs.nc {ONE_EPOCH} out=model")


def start_up() -> None:
    measure("--help", "--help")
    measure("calibrate --help", "calibrate --help")
    measure(
        "simulate, 96 cavity runs",
        "simulate out=runs.nc",
        partial(lda.simulate, "cavity", "runs.nc", overwrite=True),
    )


def main() -> None:
    parts = {"start": start_up, "tenfold": tenfold, "streaming": larger_than_memory}
    for part, (name, size) in zip(("small", "large", "mesh"), DATA.items(), strict=True):
        parts[part] = partial(every_command, name, size, thorough=part == "small")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    print("| | command, s | peak memory, GiB | Python call, s |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for part in parser.parse_args().parts or parts:
            parts[part]()


if __name__ == "__main__":
    main()
