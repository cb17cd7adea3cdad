"""Experiments 1 to 7 as one run that resumes where it was killed."""

import json
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from latentda.core.snapshots import Snapshots
from latentda.core.writing import atomic, refuse_to_replace, write_csv
from latentda.emulation.model import Model
from latentda.paper.assimilate import Assimilation, background, degraded_designs, predict_run
from latentda.paper.describe import forward_accuracy, latent_space
from latentda.paper.settings import FRAMEWORKS, SURROGATES, PaperStudy
from latentda.paper.setup import Setup, fingerprint, set_up
from latentda.paper.summaries import summarise
from latentda.surrogates.latent import LatentSurrogate
from latentda.training.settings import TrainingSettings
from latentda.training.stages import Log
from latentda.workflows.observe import observe

Tables = dict[str, pd.DataFrame]
FIRST_TABLE, PROGRESS = "forward.csv", ".progress"


@dataclass(frozen=True, eq=False)
class Results:
    setup: Setup
    tables: Tables
    """By the names of their CSV files."""
    fields: Snapshots | None
    """The last frame of the followed case: OACAE's predictions, if it ran with Var, then the simulation."""


def run_study(
    snapshots: Snapshots,
    study: PaperStudy,
    out: str | Path,
    training: TrainingSettings | None = None,
    log: Log | None = None,
    *,
    models: str | Path | None = None,
    overwrite: bool = False,
    present: Callable[[Results], None] | None = None,
) -> Results:
    """Write the tables to `out`. Models are kept in `models`, by default `out/models`, and reused from there.

    The study counts as finished only once `present`, which may write a report, has returned.
    """
    out, setup = Path(out), set_up(snapshots, study, training or TrainingSettings())
    progress = out / PROGRESS / fingerprint(setup.data, study, setup.settings.precision)
    if not progress.is_dir():
        refuse_to_replace(out / FIRST_TABLE, overwrite)
    # Settings that leave nothing to observe should fail now, and not after the training.
    for design in degraded_designs(study.degradations, snapshots, np.ones(len(snapshots.fields))).values():
        observe(setup.test.select([0]), design)

    folder, parts = Path(models or out / "models"), defaultdict(list)
    surrogates = dict.fromkeys(FRAMEWORKS[name].surrogate for name in study.frameworks)
    steps = [(seed, surrogate) for seed in study.seeds for surrogate in surrogates]
    for seed, surrogate in tqdm(steps, "study", unit="model", disable=not setup.settings.progress):
        model, saved = setup.model(surrogate, seed, folder, log), progress / f"{surrogate}-seed{seed}"
        for name, table in _experiments(setup, surrogate, seed, model, saved):
            parts[name].append(table)

    tables = {name: pd.concat(each, ignore_index=True) for name, each in parts.items()}
    tables |= summarise(tables)
    for name, table in tables.items():
        write_csv(table, out / f"{name}.csv")
    results = Results(setup, tables, _fields(setup, tables, folder))
    if present is not None:
        present(results)
    shutil.rmtree(out / PROGRESS)
    return results


def _experiments(
    setup: Setup, surrogate: str, seed: int, model: Model, saved: Path
) -> Iterator[tuple[str, pd.DataFrame]]:
    described = {"forward": forward_accuracy(model, setup.test)}
    if isinstance(model.surrogate, LatentSurrogate):
        described |= latent_space(model, setup.test)
    for name, table in described.items():
        table.insert(0, "seed", seed)
        table.insert(0, "surrogate", SURROGATES[surrogate])
        yield name, table

    for framework in map(FRAMEWORKS.__getitem__, setup.study.frameworks):
        if framework.surrogate == surrogate:
            run, once = Assimilation(setup, framework, model, seed), partial(_once, saved / framework.method)
            yield (first := once("one_time", run.one_time))
            yield once("two_times", partial(run.two_times, first[1]))
            yield once("across_cases", run.across_cases)
            yield once("degraded", run.degraded)


def _once(folder: Path, name: str, compute: Callable[[], pd.DataFrame]) -> tuple[str, pd.DataFrame]:
    """Kept as JSON, which returns labels and numbers exactly as they were."""
    path = folder / f"{name}.json"
    if not path.exists():
        table = compute()
        with atomic(path) as scratch:
            scratch.write_text(json.dumps(table.to_dict("list")), encoding="utf-8")
    return name, pd.DataFrame(json.loads(path.read_text(encoding="utf-8")))


def _fields(setup: Setup, tables: Tables, folder: Path) -> Snapshots | None:
    if "var_oacae" not in setup.study.frameworks:
        return None
    test, case, seed = setup.test, setup.case, setup.study.seeds[0]
    model = setup.model("oacae", seed, folder)
    controls = {"Background": {name: background(model)[name] for name in setup.ranges}}
    for table in (tables["one_time"], tables["two_times"]):
        own = table[(table.framework == str(FRAMEWORKS["var_oacae"])) & (table.seed == seed)]
        first = own[own.frame == 0]
        controls[first.method.iloc[0]] = dict(zip(first.parameter, first.estimate, strict=True))
    controls["True parameters"] = {}
    runs = {label: predict_run(model, test, case, values) for label, values in controls.items()}
    frames = [run[-1:] for run in (*runs.values(), test.read_run(case))]
    return replace(
        test,
        cases=(*runs, "Simulation"),
        parameters={},
        times=(test.times_of(case)[-1:],) * len(frames),
        read_run=frames.__getitem__,
    )
