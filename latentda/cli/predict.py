"""`latentda predict`."""

from collections.abc import Mapping

import latentda as lda
from latentda.cli.job import Job
from latentda.cli.schemas import PredictConfig
from latentda.core.errors import InputError
from latentda.core.writing import refuse_to_replace


def run(config: PredictConfig, job: Job) -> None:
    if (config.parameters is None) == (config.calibration is None):
        raise InputError("predict needs either parameters=, a table, or calibration=, the out= of calibrate.")
    out = job.file("fields.nc")
    series, animation = out.with_name(f"{out.stem}_vtk"), out.with_suffix(".gif")
    for wanted, path in ((config.vtk, series), (config.animation, animation)):
        refuse_to_replace(path, config.overwrite or not wanted)
    if config.vtk:
        from latentda.readers.files import import_extra

        import_extra("meshio", "vtk", "vtk=true")  # before anything is written

    posterior = None if config.calibration is None else lda.load_posterior(config.calibration)
    if not (model_path := config.model or (posterior.model_path if posterior else "")):
        raise InputError("predict needs model=. See `latentda predict --help`.")
    model = lda.load(model_path)
    if posterior is None:
        from latentda.observing.known import read_parameters

        table = None if isinstance(config.parameters, Mapping) else read_parameters(config.parameters, model)
        values, cases = (config.parameters, None) if table is None else (table.values, table.cases)
        fields = model.predict(values, config.times, cases=cases, extrapolate=config.extrapolate)
        shown, lower, upper = fields, None, None
    else:
        from latentda.emulation.folder import digest_of

        if config.model is None and digest_of(model_path) != posterior.model_digest:
            raise InputError(
                f"{model_path} has been retrained since {config.calibration} was calibrated with it. "
                "Calibrate again, or name the model to use with model=."
            )
        for line in posterior.remarks():
            print(line)
        band = lda.predict_band(model, posterior, config.times, extrapolate=config.extrapolate)
        fields, shown, lower, upper = band.together(), band.estimate, band.lower, band.upper

    lda.write_snapshots(fields, out)
    print(f"Wrote {out}")
    if config.vtk:
        from latentda.report.vtk import write_vtk

        write_vtk(fields, series)
        print(f"Wrote {series}")
    if config.animation:
        from latentda.report.animation import write_animation

        write_animation(shown, animation, lower, upper)
        print(f"Wrote {animation}")
