"""`latentda evaluate`."""

from dataclasses import replace

import latentda as lda
from latentda.cli.job import Job
from latentda.cli.schemas import EvaluateConfig, settings_in
from latentda.cli.tracking import tracked
from latentda.core.writing import write_csv
from latentda.readers.settings import DataSettings
from latentda.workflows.settings import CalibrationSettings


def _like_the_training_data(data: DataSettings, model: "lda.Model") -> DataSettings:
    """A table does not say which columns are parameters and which to observe, but the model knows."""
    if not model.layout.named:
        return data
    names = data.parameter_names or list(model.space.names)
    return replace(data, parameter_names=names, fields=data.fields or list(model.layout.outputs))


def run(config: EvaluateConfig, job: Job) -> None:
    out = job.folder("estimates.csv", "summary.csv", "report.html")
    model = lda.load(config.model)
    snapshots = lda.read_snapshots(**vars(_like_the_training_data(config.data, model)))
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
