"""`latentda study`: the paper's experiments 1 to 7 or, with `swept`, one job of a sweep."""

from functools import partial
from pathlib import Path

import pandas as pd
from filelock import FileLock

import latentda as lda
from latentda.cli.job import Job
from latentda.cli.schemas import StudyConfig, settings_in
from latentda.cli.tracking import Tracker, tracked
from latentda.core.errors import InputError
from latentda.core.writing import write_csv
from latentda.paper.study import Results, run_study
from latentda.paper.sweep import MEASURES, gather_scores, score_setting
from latentda.report.paper import over_seeds, write_study_report, write_sweep_report
from latentda.training.settings import TrainingSettings


def run(config: StudyConfig, job: Job) -> None:
    if config.swept is not None and job.subfolder is None:
        raise InputError(f"swept needs --multirun, with the values as experiment.{config.swept}=A,B,C.")
    out, overwrite = job.folder(), config.overwrite
    study = config.experiment.quick() if config.quick else config.experiment
    training = TrainingSettings(**settings_in(config, TrainingSettings))
    # The jobs of a sweep share their models, in the folder that holds the jobs.
    models = Path(config.models or (out if job.subfolder is None else out.parent) / "models").expanduser()
    snapshots = lda.read_snapshots(**vars(config.data)).without_repeats()
    print(snapshots, *snapshots.remarks(), sep="\n")

    with tracked(config.logger, job) as tracker:
        if config.swept is None:
            present = partial(_present_study, out=out, job=job, tracker=tracker)
            run_study(
                snapshots,
                study,
                out,
                training,
                tracker.log,
                models=models,
                overwrite=overwrite,
                present=present,
            )
        else:
            scores = score_setting(
                snapshots, study, config.swept, out, models, training, tracker.log, overwrite
            )
            _present_sweep(scores, out.parent, job, tracker)


def _present_study(results: Results, out: Path, job: Job, tracker: Tracker) -> None:
    summaries = {name: table for name, table in results.tables.items() if name.endswith("summary")}
    tracker.log_results(write_study_report(results, out / "report.html", job.provenance()), summaries)
    table = over_seeds(summaries["across_cases_summary"]).to_string(index=False)
    print(f"Parameter errors over the test cases, in per cent of range:\n{table}\nWrote {out}")


def _present_sweep(scores: pd.DataFrame, folder: Path, job: Job, tracker: Tracker) -> None:
    """Every job rewrites the summary, so it is whole after the last, whatever the launcher."""
    means = scores.groupby("framework")[MEASURES].mean().stack()
    tracker.log({"/".join(names): value for names, value in means.items()})
    with FileLock(folder / ".lock"):
        summary = gather_scores(folder, scores)
        write_csv(summary, folder / "summary.csv")
        figures = write_sweep_report(summary, folder / "report.html", job.provenance())
    tracker.log_results(figures, {"summary": summary})
    print(f"{over_seeds(scores.drop(columns='sweep'), 'value').to_string(index=False)}\nWrote {folder}")
