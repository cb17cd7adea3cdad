"""`latentda evaluate`."""

import latentda as lda
from latentda.cli.job import Job
from latentda.cli.schemas import EvaluateConfig, settings_in
from latentda.cli.tracking import tracked
from latentda.core.writing import write_csv
from latentda.inference.settings import CalibrationSettings


def run(config: EvaluateConfig, job: Job) -> None:
    out = job.folder("estimates.csv", "summary.csv", "report.html")
    model, snapshots = lda.load(config.model), lda.read_snapshots(**vars(config.data))
    settings = settings_in(config, CalibrationSettings) | {"method": config.method, "priors": config.priors}
    from latentda.report.evaluation import write_evaluation_report

    with tracked(config.logger, job) as tracker:
        evaluation = lda.evaluate(model, snapshots, config.controls, config.observations, **settings)
        print(evaluation)
        tables = {"estimates": evaluation.to_pandas(), "summary": evaluation.summary().reset_index()}
        for name, table in tables.items():
            write_csv(table, out / f"{name}.csv")
        tracker.log(evaluation.summary().iloc[-1].to_dict())
        tracker.log_results(
            write_evaluation_report(evaluation, out / "report.html", job.provenance()), tables
        )
    print(f"Wrote {out}")
