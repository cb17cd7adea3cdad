"""Experiment 8: the score of one value of a setting, and the table of all values scored so far."""

import math
from copy import deepcopy
from pathlib import Path

import pandas as pd

from latentda.core.errors import InputError, require_known
from latentda.core.snapshots import Snapshots
from latentda.core.writing import refuse_to_replace, write_csv
from latentda.paper.assimilate import Assimilation
from latentda.paper.settings import FRAMEWORKS, PaperStudy
from latentda.paper.setup import fingerprint, set_up
from latentda.training.settings import TrainingSettings
from latentda.training.stages import Log

SCORES = "scores.csv"
MEASURES = ["error", "field_error", "field_error_at_truth"]


def score_setting(
    snapshots: Snapshots,
    study: PaperStudy,
    setting: str,
    out: Path,
    models: Path,
    training: TrainingSettings,
    log: Log | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Experiment 5 by framework and seed, marked with the value of `setting`, such as oacae.alpha.

    Scores of the same settings in `out` are returned as they are, so that a sweep resumes.
    """
    value, others = _take_out(study, setting)
    setup, path = set_up(snapshots, study, training), out / SCORES
    # The prefix keeps a fingerprint that happens to be all digits from being read back as a number.
    sweep = f"sweep-{fingerprint(setup.data, setting, others, training.precision)}"
    if path.exists() and not overwrite:
        scores = pd.read_csv(path)
        if scores.sweep[0] == sweep and math.isclose(scores.value[0], value):
            return scores
    refuse_to_replace(path, overwrite)

    rows = []
    for seed in study.seeds:
        for framework in map(FRAMEWORKS.__getitem__, study.frameworks):
            model = setup.model(framework.surrogate, seed, models, log)
            means = Assimilation(setup, framework, model, seed).across_cases()[MEASURES].mean()
            marks = {"setting": setting, "value": value, "framework": str(framework), "seed": seed}
            rows.append({**marks, **means, "sweep": sweep})
    write_csv(scores := pd.DataFrame(rows), path)
    return scores


def gather_scores(folder: Path, like: pd.DataFrame) -> pd.DataFrame:
    """The scores in the subfolders of `folder` that differ from those `like` in the swept value alone."""
    scores = pd.concat(map(pd.read_csv, sorted(folder.glob(f"*/{SCORES}"))))
    own = scores[scores.sweep == like.sweep[0]].drop(columns="sweep")
    own = own.drop_duplicates(["value", "framework", "seed"])
    return own.sort_values("value", kind="stable", ignore_index=True)


def _take_out(study: PaperStudy, setting: str) -> tuple[float, PaperStudy]:
    """The setting's value, and the study without it."""
    others = deepcopy(study)
    owner = value = others
    for name in setting.split("."):
        require_known("setting", [name], getattr(value, "__dict__", ()), f"swept={setting}")
        owner, value = value, getattr(value, name)
    if not isinstance(value, int | float):
        raise InputError(f"swept is {setting}, which is not a number. Give a key such as oacae.alpha.")
    setattr(owner, name, None)
    return value, others
