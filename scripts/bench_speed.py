"""Speed beside the peers, in one run on one core. Run nothing else meanwhile."""

import argparse
import importlib.util
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import peers
import torch
from bench_accuracy import dam_tasks, trained
from threadpoolctl import threadpool_limits

import latentda as lda
from latentda.inference.methods.esmda import inflation_factors
from latentda.inference.methods.registry import solver_for
from latentda.inference.methods.solver import solve
from latentda.inference.problem import Problem
from latentda.inference.settling import cost_at
from latentda.observing.groups import group_cases
from latentda.observing.matching import match_columns
from latentda.workflows.posing import Cases
from latentda.workflows.request import Request

PROBLEMS, ROUNDS = 40, 15


def timed(work: Callable[[], Any], repeats: int = 5) -> tuple[float, Any]:
    """The median time in seconds, and the result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def snapshot_problem(model: lda.Model, runs: lda.Snapshots) -> Problem:
    """The paper's cost for the snapshot task, through the frozen network."""
    controls, design = dam_tasks(None, runs)["snapshot"]
    observations = lda.observe(runs, design)
    groups = group_cases(
        observations, match_columns(observations, model.layout, model.space), model.layout, None
    )
    request = Request.checked(model, controls or [], cost="plain", device="cpu")
    task = (
        lda.Calibrator(model)
        .pose(request, groups, Cases(runs.cases, model.space.to_unit(runs.parameters), {}))
        .task
    )
    return cost_at(task, task.prior.centre()).problem


@torch.no_grad()
def minimisers(problem: Problem) -> pd.DataFrame:
    """All start from the background. Ours stop at the same relative fall in cost as the peers."""
    tolerance, smoother = peers.TOLERANCE * problem.terms[0].observed.shape[1], lda.ESMDA()
    singles = [problem[row : row + 1] for row in range(len(problem))]

    def ours(method: Any, problem: Problem = problem) -> torch.Tensor:
        return solve(problem, problem.prior.centre(), solver_for(method)).estimate.squeeze(0)

    def one_by_one(solver: Callable[[Problem], torch.Tensor]) -> Callable[[], torch.Tensor]:
        return lambda: torch.stack([solver(single) for single in singles])

    inflation = inflation_factors(smoother.iterations).numpy()
    contenders = {
        "Adam, batch": partial(ours, lda.Adam(tolerance=tolerance)),
        "Gauss-Newton, batch": partial(ours, lda.GaussNewton(tolerance=tolerance)),
        "Gauss-Newton, one by one": one_by_one(partial(ours, lda.GaussNewton(tolerance=tolerance))),
        "SciPy": one_by_one(peers.scipy_least_squares),
        "ES-MDA, batch": partial(ours, smoother),
        "iterative-ensemble-smoother": one_by_one(
            partial(peers.ensemble_smoother, members=smoother.members, inflation=inflation)
        ),
    }
    if importlib.util.find_spec("torchda"):
        contenders["TorchDA"] = one_by_one(peers.torchda_3dvar(problem))
    # Rounds take the contenders in turn, so that a slow spell of the machine falls on all alike.
    times, costs = {name: [] for name in contenders}, {}
    for turn in range(ROUNDS):
        for name, work in contenders.items():
            if turn < 3 or name.startswith(("Adam", "Gauss", "SciPy")):
                elapsed, estimate = timed(work, 1)
                times[name].append(elapsed)
                costs[name] = problem.cost(estimate[:, None])[:, 0].numpy()
    seconds = {name: statistics.median(each) for name, each in times.items()}
    excess = pd.DataFrame(costs).pipe(lambda table: table.div(table.min(axis=1), axis=0) - 1)
    columns = {
        "ms per problem": pd.Series(seconds) * 1000 / len(problem),
        "mean cost": pd.DataFrame(costs).mean(),
    }
    return pd.DataFrame(columns | {"within 0.1% of the best": (excess < 1e-3).sum()})


def whole_calibrations(model: lda.Model, runs: lda.Snapshots, probes: Path | None) -> pd.DataFrame:
    """All that `calibrate` does: search, surrogate error, rehearsal, intervals, verdicts."""
    rows = {}
    for task, (controls, design) in dam_tasks(probes, runs).items():
        for count in (1, len(runs)):
            some = runs.select(range(count))
            known = {
                name: values for name, values in some.parameters.items() if controls and name not in controls
            }
            work = partial(lda.calibrate, replace(model), lda.observe(some, design), known, device="cpu")
            rows[task, count] = {
                "first call, s": timed(work, 1)[0],
                "later, ms per problem": timed(work)[0] * 1000 / count,
            }
    return pd.DataFrame(rows).T.rename_axis(["task", "problems"])


def command_line(folder: Path, runs: lda.Snapshots, probes: Path | None) -> dict[str, float]:
    (readings,) = lda.observe(runs.select([0]), dam_tasks(probes, runs)["probes"][1]).readings
    columns = [readings.times, *readings.positions.T, *readings.values.T]
    known = ",".join(f"{name}:{runs.parameters[name][0]}" for name in ("density", "viscosity"))
    with tempfile.TemporaryDirectory() as scratch:
        pd.DataFrame(dict(zip(["time", "x", "y", "u", "v"], columns, strict=True))).to_csv(
            f"{scratch}/p.csv", index=False
        )
        keys = (
            f"observations.path={scratch}/p.csv observations.noise_std=0.01 known={{{known}}} "
            f"out={scratch} overwrite=true"
        )
        commands = {
            "import torch": ["-c", "import torch"],
            "latentda calibrate": ["-m", "latentda", "calibrate", f"model={folder}", *keys.split()],
        }
        return {
            name: timed(
                partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True), 7
            )[0]
            for name, arguments in commands.items()
        }


def training(runs: lda.Snapshots) -> pd.DataFrame:
    """One surrogate each, on the same split, with its field error on the runs held out."""
    rows = {}
    for name, recipe in {"paper_oacae": lda.PaperOACAE(), "oacae, folds=1": lda.OACAE(folds=1)}.items():
        seconds, model = timed(partial(lda.fit, runs, recipe, progress=False, device="cpu"), 1)
        rows[name] = {"seconds": seconds, "relative L2, %": 100 * model.record["metrics"]["relative_l2"]}
    return pd.DataFrame(rows).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the dam's runs")
    parser.add_argument("unseen", type=Path)
    parser.add_argument("--probes", type=Path)
    parser.add_argument("--model", type=Path, default=Path("outputs/bench-accuracy/dam/all/oacae"))
    parser.add_argument("--skip-training", action="store_true")
    arguments = parser.parse_args()
    data, runs = (
        lda.read_snapshots(arguments.data),
        lda.read_snapshots(arguments.unseen).select(range(PROBLEMS)),
    )
    model = trained(data, "oacae", arguments.model)

    torch.set_num_threads(1)
    with threadpool_limits(1):
        tables = [
            minimisers(snapshot_problem(model, runs)),
            whole_calibrations(model, runs, arguments.probes),
        ]
        if not arguments.skip_training:
            tables.append(training(data))
    command = command_line(arguments.model, runs, arguments.probes)

    each = tables[0]["ms per problem"]
    pairs = [
        ("Adam, batch", "TorchDA"),
        ("Adam, batch", "SciPy"),
        ("Gauss-Newton, batch", "SciPy"),
        ("Gauss-Newton, one by one", "SciPy"),
        ("ES-MDA, batch", "iterative-ensemble-smoother"),
    ]
    print(*(table.round(2).to_string() for table in tables), sep="\n\n", end="\n\n")
    for mine, peer in pairs:
        print(
            f"{mine} against {peer}:", f"{each[peer] / each[mine]:.1f}×" if peer in each else "not installed"
        )
    if not arguments.skip_training:
        print(
            "Training against the paper's recipe: "
            f"{tables[2].seconds.iloc[0] / tables[2].seconds.iloc[1]:.1f}×"
        )
    base, whole = command.values()
    print(f"latentda calibrate takes {whole:.2f} s, {whole / base:.1f}× the {base:.2f} s of `import torch`")


if __name__ == "__main__":
    main()
