"""`latentda train`."""

import shutil

import latentda as lda
from latentda.cli.job import Job
from latentda.cli.schemas import TrainConfig, settings_in
from latentda.cli.tracking import tracked
from latentda.training.settings import TrainingSettings


def run(config: TrainConfig, job: Job) -> None:
    out = job.folder("model.json", "report.html")
    snapshots = lda.read_snapshots(**vars(config.data)).without_repeats()
    print(snapshots, *snapshots.remarks(), sep="\n")
    from latentda.report.training import error_table, write_training_report

    checkpoints, settings = out / ".checkpoints", settings_in(config, TrainingSettings)
    with tracked(config.logger, job) as tracker:
        model = lda.fit(snapshots, config.surrogate, checkpoints=checkpoints, log=tracker.log, **settings)
        model.save(out, config.overwrite)
        shutil.rmtree(checkpoints, ignore_errors=True)
        tracker.log(model.record["metrics"])
        tracker.log_results(write_training_report(model, out / "report.html", job.provenance()))
    errors = error_table(model.record["metrics"]).to_string(index=False)
    print(f"Error on held-out runs:\n{errors}\nWrote {out}")
