"""`latentda calibrate`."""

import latentda as lda
from latentda.cli.job import Job
from latentda.cli.schemas import CalibrateConfig, settings_in
from latentda.cli.tracking import tracked
from latentda.core.writing import write_csv
from latentda.workflows.settings import CalibrationSettings


def run(config: CalibrateConfig, job: Job) -> None:
    out = job.folder("estimates.csv", "posterior.npz", "report.html")
    measurements = dict(vars(config.observations))
    observations = lda.read_observations(measurements.pop("path"), **measurements)
    model, settings = lda.load(config.model), settings_in(config, CalibrationSettings)
    from latentda.report.calibration import write_calibration_report

    with tracked(config.logger, job) as tracker:
        result = lda.calibrate(
            model,
            observations,
            config.known,
            common=config.common,
            method=config.method,
            priors=config.priors,
            **settings,
        )
        print(result)
        result.posterior().save(out, config.model)
        estimates = result.to_pandas()
        write_csv(estimates, out / "estimates.csv")
        figures = write_calibration_report(result, out / "report.html", job.provenance())
        for cost in result.fits[0].costs:
            tracker.log({"cost": cost})
        tracker.log({"flagged": float((estimates.status != "ok").mean())})
        tracker.log_results(figures, {"estimates": estimates})
    print(f"Wrote {out / 'estimates.csv'} and {out / 'report.html'}")
