"""`latentda predict`: whole runs as NetCDF, or chosen outputs as a table."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import latentda as lda
from latentda.cli.job import Job
from latentda.cli.schemas import PredictConfig
from latentda.core.errors import InputError
from latentda.core.writing import refuse_to_replace, write_csv

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from latentda.workflows.posterior import Posterior


def run(config: PredictConfig, job: Job) -> None:
    if (config.parameters is None) == (config.calibration is None):
        raise InputError("predict needs either parameters=, a table, or calibration=, the out= of calibrate.")
    posterior = None if config.calibration is None else lda.load_posterior(config.calibration)
    model = _model(config, posterior)
    for line in posterior.remarks() if posterior else ():
        print(line)
    suffix = Path(config.out or "").suffix.lower()
    if suffix not in ("", ".csv", ".nc"):
        raise InputError(f"out is {config.out}, but predict writes a .csv table or a .nc file.")
    if suffix == ".csv" or (not suffix and (config.outputs or config.positions or not model.layout.fields)):
        _write_table(config, job.file("forecast.csv"), model, posterior)
    else:
        _write_runs(config, job.file("fields.nc"), model, posterior)


def _model(config: PredictConfig, posterior: "Posterior | None") -> "lda.Model":
    from latentda.emulation.folder import digest_of

    if not (path := config.model or (posterior.model_path if posterior else "")):
        raise InputError("predict needs model=. See `latentda predict --help`.")
    model = lda.load(path)
    if posterior is not None and config.model is None and digest_of(path) != posterior.model_digest:
        raise InputError(
            f"{path} has been retrained since {config.calibration} was calibrated with it. "
            "Calibrate again, or name the model to use with model=."
        )
    return model


def _given(
    config: PredictConfig, model: "lda.Model"
) -> tuple[Mapping[str, "ArrayLike"], tuple[str, ...] | None]:
    """The values of `parameters`, and their cases if a table names them."""
    from latentda.observing.known import read_parameters

    if isinstance(config.parameters, Mapping):
        return config.parameters, None
    table = read_parameters(config.parameters, model)
    return table.values, table.cases


def _write_table(config: PredictConfig, out: Path, model: "lda.Model", posterior: "Posterior | None") -> None:
    from latentda.workflows.posterior import Posterior

    if config.vtk or config.animation:
        raise InputError("vtk and animation show whole fields. Give out= a .nc file.")
    refuse_to_replace(samples := out.with_name(f"{out.stem}_samples.csv"), config.overwrite)
    forecast = lda.forecast(
        model,
        posterior or Posterior.certain(model.space, *_given(config, model)),
        config.times,
        outputs=config.outputs,
        positions=config.positions,
        samples=config.samples,
        extrapolate=config.extrapolate,
    )
    write_csv(forecast.to_pandas(), out)
    write_csv(forecast.samples_to_pandas(), samples)
    print(f"Wrote {out} and {samples}")


def _write_runs(config: PredictConfig, out: Path, model: "lda.Model", posterior: "Posterior | None") -> None:
    if config.outputs or config.positions:
        raise InputError("outputs and positions choose the rows of a table. Give out= a .csv file.")
    if (config.vtk or config.animation) and not model.layout.fields:
        raise InputError("vtk and animation show fields, and the model has none. Give out= a .csv file.")
    series, animation = out.with_name(f"{out.stem}_vtk"), out.with_suffix(".gif")
    for wanted, path in ((config.vtk, series), (config.animation, animation)):
        refuse_to_replace(path, config.overwrite or not wanted)
    if config.vtk:
        from latentda.readers.files import import_extra

        import_extra("meshio", "vtk", "vtk=true")  # before anything is written

    if posterior is None:
        values, cases = _given(config, model)
        runs = model.predict(values, config.times, cases=cases, extrapolate=config.extrapolate)
        shown, lower, upper = runs, None, None
    else:
        band = lda.predict_band(model, posterior, config.times, extrapolate=config.extrapolate)
        runs, shown, lower, upper = band.together(), band.estimate, band.lower, band.upper

    lda.write_snapshots(runs, out)
    print(f"Wrote {out}")
    if config.vtk:
        from latentda.report.vtk import write_vtk

        write_vtk(runs, series)
        print(f"Wrote {series}")
    if config.animation:
        from latentda.report.animation import write_animation

        write_animation(shown, animation, lower, upper)
        print(f"Wrote {animation}")
