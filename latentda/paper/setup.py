"""What all experiments share: the split into training and test cases, and the trained models."""

import hashlib
import shutil
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
from filelock import FileLock

from latentda.core.domain import Grid
from latentda.core.errors import InputError, require_known
from latentda.core.snapshots import Snapshots
from latentda.core.times import within
from latentda.emulation.folder import MANIFEST, load
from latentda.emulation.held_out import FEWEST_RUNS
from latentda.emulation.model import Model
from latentda.paper.settings import FRAMEWORKS, PaperStudy
from latentda.training.settings import TrainingSettings
from latentda.training.stages import Log

FEWEST_TEST_CASES, FEWEST_FRAMES = 2, 3


def fingerprint(*parts: object) -> str:
    """Saved work is named after everything that it depends on, so what is stale is never reused."""
    return hashlib.sha256(repr((version("latentda"), *parts)).encode()).hexdigest()[:10]


@dataclass(frozen=True, eq=False)
class Setup:
    study: PaperStudy
    settings: TrainingSettings
    training: Snapshots
    test: Snapshots
    case: int
    """The test case of experiments 2 to 4."""
    ranges: dict[str, float]
    """The extent of each control over all runs."""
    data: str
    """The fingerprint of the runs and their split."""

    def model(self, surrogate: str, seed: int, folder: Path, log: Log | None = None) -> Model:
        """Load it from `folder`, after training it or finishing its training if need be."""
        recipe, label = getattr(self.study, surrogate), f"{surrogate}-seed{seed}"
        path = folder / f"{label}-{fingerprint(self.data, recipe, self.settings.precision)}"
        path.mkdir(parents=True, exist_ok=True)
        with FileLock(path / ".lock"):  # parallel jobs of a sweep may need the same model
            if not (path / MANIFEST).exists():
                from latentda.training.fit import fit

                def labelled(losses: dict[str, float]) -> None:
                    if log is not None:
                        log({f"{label}/{name}": value for name, value in losses.items()})

                checkpoints, settings = path / ".checkpoints", asdict(replace(self.settings, seed=seed))
                fit(self.training, recipe, checkpoints=checkpoints, log=labelled, **settings).save(path)
                shutil.rmtree(checkpoints, ignore_errors=True)
        return load(path)


def set_up(snapshots: Snapshots, study: PaperStudy, settings: TrainingSettings) -> Setup:
    """Check all that can be checked before training. `settings.seed` draws the test cases."""
    study.check()
    source, count = snapshots.source, len(snapshots)
    ranges = {name: float(np.ptp(values)) for name, values in snapshots.parameters.items() if np.ptp(values)}
    require_known("varying parameter", study.controls or (), ranges, f"experiment.controls, for {source}")
    for surrogate in (FRAMEWORKS[name].surrogate for name in study.frameworks):
        if getattr(study, surrogate).modes is None and not isinstance(snapshots.domain, Grid):
            raise InputError(
                f"{source} is on a mesh, but convolutional networks need a grid. For dense networks on POD "
                "coefficients, set experiment.oacae.modes=64 experiment.cae.modes=64."
            )

    order = np.random.default_rng(settings.seed).permutation(count)
    tested, trained = map(np.sort, np.split(order, [round(study.test_share * count)]))
    if len(tested) < FEWEST_TEST_CASES or len(trained) < 2 * FEWEST_RUNS:
        raise InputError(
            f"{source} gives {len(trained)} training and {len(tested)} test cases, but the study needs "
            f"{2 * FEWEST_RUNS} and {FEWEST_TEST_CASES}. Add runs, or change experiment.test_share."
        )
    training = snapshots.select(trained)
    test = _within_times(snapshots.select(tested), training.all_times())
    lengths = np.array([len(test.times_of(index)) for index in range(len(test))])
    if lengths.min() < FEWEST_FRAMES:
        raise InputError(
            f"{source}: the study follows runs through time, and needs {FEWEST_FRAMES} frames of each, but "
            f"case {test.cases[lengths.argmin()]} has {lengths.min()}. Leave it out with data.exclude or, "
            "for steady data, use `latentda evaluate`."
        )
    case = int(lengths.argsort(stable=True)[len(test) // 2])
    if study.case is not None:
        require_known("test case", [study.case], test.cases, "experiment.case")
        case = test.cases.index(study.case)
    ranges = {name: ranges[name] for name in study.controls or ranges}
    return Setup(study, settings, training, test, case, ranges, fingerprint(_digest(snapshots), test.cases))


def _within_times(runs: Snapshots, times: np.ndarray) -> Snapshots:
    """No surrogate can predict past its longest training run."""
    kept = [within(times, runs.times_of(index)) for index in range(len(runs))]
    return replace(
        runs,
        times=tuple(runs.times_of(index)[frames] for index, frames in enumerate(kept)),
        read_run=lambda index: runs.read_run(index)[kept[index]],
    )


def _digest(runs: Snapshots) -> str:
    digest = hashlib.sha256(repr((runs.cases, runs.fields, list(runs.parameters))).encode())
    for values in (runs.domain.points, *runs.parameters.values()):
        digest.update(values.tobytes())
    for index in range(len(runs)):
        digest.update(runs.times_of(index).tobytes() + runs.read_run(index).tobytes())
    return digest.hexdigest()
