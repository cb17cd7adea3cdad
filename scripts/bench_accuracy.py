"""Error and coverage on unseen runs: the defaults, the paper's recipe and kernel ridge on the same splits.

Models are kept under --out, so a second run only calibrates.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from kernel_ridge import kernel_ridge

import latentda as lda
from latentda.core.writing import write_csv

Task = tuple[list[str] | None, lda.ObservationDesign]
PROBE_TIMES = [0.5 * step for step in range(1, 9)]
SNAPSHOT_TIME = [2.125]
CAVITY_SENSORS = [[0.3, 0.8], [0.7, 0.8], [0.5, 0.5], [0.8, 0.3]]


def dam_tasks(probes: Path | None, snapshots: lda.Snapshots) -> dict[str, Task]:
    controls, points = ["velocity", "barrier_height"], snapshots.domain.points
    positions = probes or np.random.default_rng(0).permutation(points[points[:, 1] < 0.16])[:24]
    design = lda.ObservationDesign(positions, PROBE_TIMES, noise_std=0.01)
    snapshot = lda.ObservationDesign(times=SNAPSHOT_TIME, noise_std=0.01)
    return {"snapshot": (controls, snapshot), "probes": (controls, design), "blind": (None, design)}


def cavity_tasks() -> dict[str, Task]:
    views = {"4 sensors": (CAVITY_SENSORS, PROBE_TIMES), "whole field": (None, SNAPSHOT_TIME)}
    return {
        f"{name}, noise {noise}": (None, lda.ObservationDesign(*view, noise_std=noise))
        for name, view in views.items()
        for noise in (0.001, 0.01, 0.1)
    }


def splits(runs: lda.Snapshots, count: int) -> Iterator[tuple[lda.Snapshots, lda.Snapshots]]:
    order = np.random.default_rng(2).permutation(len(runs))
    for test in np.array_split(order, count):
        yield runs.select(np.setdiff1d(order, test)), runs.select(np.sort(test))


def trained(runs: lda.Snapshots, recipe: str, folder: Path) -> lda.Model:
    if not (folder / "model.json").exists():
        print(f"Training {folder}", flush=True)
        lda.fit(runs, recipe, progress=False).save(folder)
    return lda.load(folder)


def ridge_rows(training: lda.Snapshots, test: lda.Snapshots, task: Task) -> pd.DataFrame:
    controls, design = task[0] or list(training.parameters), task[1]

    def values(runs: lda.Snapshots, noise: float) -> np.ndarray:
        seen = lda.observe(runs, lda.ObservationDesign(design.positions, design.times, noise_std=noise))
        return np.stack([readings.values.ravel() for readings in seen.readings]).astype(float)

    tables = pd.DataFrame(training.parameters), pd.DataFrame(test.parameters)
    (known, observed_known) = (table.drop(columns=controls).to_numpy() for table in tables)
    (targets, truth) = (table[controls].to_numpy() for table in tables)
    noise = design.noise_std
    estimates = kernel_ridge(values(training, 0), known, targets, noise, values(test, noise), observed_known)
    return pd.DataFrame({"error": (100 * np.abs(estimates - truth) / np.ptp(targets, axis=0)).ravel()})


def score(
    training: lda.Snapshots, test: lda.Snapshots, tasks: dict[str, Task], folder: Path, paper: bool
) -> pd.DataFrame:
    contenders = {"latentda": ("oacae", {})}
    if paper:
        contenders["paper"] = ("paper_oacae", {"cost": "plain", "method": "plain_adam"})
    rows = {("kernel ridge", name): ridge_rows(training, test, task) for name, task in tasks.items()}
    for label, (recipe, settings) in contenders.items():
        model = trained(training, recipe, folder / recipe)
        for name, task in tasks.items():
            table = lda.evaluate(model, test, *task, **settings).to_pandas()
            rows[label, name] = table.assign(
                coverage=100.0 * table.covered, flagged=100.0 * (table.status != "ok")
            )
    return pd.concat(rows, names=["method", "task", "row"]).reset_index()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flow", choices=["dam", "cavity"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--unseen", type=Path, help="further runs, to score a model of all the data on")
    parser.add_argument("--probes", type=Path, help="the dam's probe positions; by default 24 random ones")
    parser.add_argument("--splits", type=int, default=5, help="each run of the data is tested once")
    parser.add_argument("--paper-splits", type=int, default=1, help="how many also train the paper's recipe")
    parser.add_argument("--out", type=Path, default=Path("outputs/bench-accuracy"))
    arguments = parser.parse_args()

    runs, out = lda.read_snapshots(arguments.data), arguments.out / arguments.flow
    tasks = dam_tasks(arguments.probes, runs) if arguments.flow == "dam" else cavity_tasks()
    tables = {}
    if arguments.unseen:
        tables["further runs"] = score(
            runs, lda.read_snapshots(arguments.unseen), tasks, out / "all", paper=True
        )
    if arguments.splits:
        each = [
            score(*split, tasks, out / f"split{index}of{arguments.splits}", index < arguments.paper_splits)
            for index, split in enumerate(splits(runs, arguments.splits))
        ]
        if 0 < arguments.paper_splits < arguments.splits:
            tables[f"first {arguments.paper_splits} of the splits"] = pd.concat(
                each[: arguments.paper_splits]
            )
            each = [table[table.method != "paper"] for table in each]
        tables[f"{arguments.splits} splits"] = pd.concat(each)
    rows = pd.concat(tables, names=["tested on", "index"]).reset_index()
    summary = rows.groupby(["tested on", "task", "method"])[["error", "coverage", "width", "flagged"]].mean()
    write_csv(rows, out / "estimates.csv")
    write_csv(summary.reset_index(), out / "summary.csv")
    print(summary.round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
