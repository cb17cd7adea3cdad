"""On unseen dam runs: predicted fields, their bands, placed sensors, and runs drawn from a posterior."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from bench_accuracy import Task, dam_tasks, trained

import latentda as lda
from latentda.training.metrics import RelativeL2

SENSORS, DRAWS, FURTHER_RUNS = 8, 7, 12


def fields(model: lda.Model, unseen: lda.Snapshots, task: Task) -> None:
    predicted = model.predict(unseen.parameters)
    band = lda.predict_band(model, lda.evaluate(model, unseen, *task).calibration)
    error, inside = RelativeL2(), []
    for case in range(len(unseen)):
        true = unseen.read_run(case)
        error.add(predicted.read_run(case), true)
        inside.append(np.mean((band.lower.read_run(case) <= true) & (true <= band.upper.read_run(case))))
    print(f"Field error at the true parameters: {error.compute():.2%}")
    print(f"The 90% band holds {np.mean(inside):.1%} of all values, and {min(inside):.1%} in the worst run")


def placement(model: lda.Model, unseen: lda.Snapshots, task: Task) -> None:
    (controls, design), points = task, model.layout.domain.points

    def error(positions: np.ndarray) -> float:
        return (
            lda.evaluate(model, unseen, controls, replace(design, positions=positions))
            .summary()
            .error["mean"]
        )

    placed = lda.place(model, controls, replace(design, positions=None), count=SENSORS)
    print(f"Placed sensors: {error(placed.positions):.3f}, expected {placed.expected_error[-1].mean():.3f}")
    for name, allowed in {"anywhere": points, "below y = 0.16": points[points[:, 1] < 0.16]}.items():
        errors = [error(np.random.default_rng(seed).permutation(allowed)[:SENSORS]) for seed in range(DRAWS)]
        print(f"Random sensors {name}: median {np.median(errors):.3f} of {np.round(errors, 2)}")


def further_runs(model: lda.Model, data: lda.Snapshots, unseen: lda.Snapshots, task: Task, out: Path) -> None:
    """Each case gets a model of its own, with the runs drawn from its own posterior."""
    rows = {}
    for index, case in enumerate(unseen.cases):
        before, file = lda.evaluate(model, unseen.select([index]), *task), out / f"runs-{case}.nc"
        if not file.exists():
            lda.simulate("dam", file, points=before.calibration.posterior().draw(FURTHER_RUNS), extend=data)
        refined = trained(lda.read_snapshots(file), "oacae", out / f"model-{case}")
        rows["before", case] = before.summary().loc["mean"]
        rows["after", case] = lda.evaluate(refined, unseen.select([index]), *task).summary().loc["mean"]
    table = pd.DataFrame(rows).T
    print(table.round(3), table.groupby(level=0).mean().round(3), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the dam's runs")
    parser.add_argument("unseen", type=Path)
    parser.add_argument("--probes", type=Path)
    parser.add_argument("--model", type=Path, default=Path("outputs/bench-accuracy/dam/all/oacae"))
    parser.add_argument("--refined", type=int, default=6, help="cases that get further runs, by OpenFOAM")
    parser.add_argument("--out", type=Path, default=Path("outputs/bench-decisions"))
    arguments = parser.parse_args()
    data, unseen = lda.read_snapshots(arguments.data), lda.read_snapshots(arguments.unseen)
    model, task = trained(data, "oacae", arguments.model), dam_tasks(arguments.probes, data)["probes"]
    fields(model, unseen, task)
    placement(model, unseen, task)
    if arguments.refined:
        further_runs(model, data, unseen.select(range(arguments.refined)), task, arguments.out)


if __name__ == "__main__":
    main()
