"""Three measured data sets: the estimates, and how well the band predicts readings that were left out.

The folder holds oude_korendijk/, al5083/ and copper/, whose sources docs/performance.md gives.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import exp1
from scipy.stats import qmc

import latentda as lda

DISCHARGE, THICKNESS, MINUTES_A_DAY = 788, 7, 1440
WELLS = {"h30": 30, "h90": 90}
TWINS = 100


def leave_out(model: lda.Model, readings: pd.DataFrame, noise: object, parts: dict[str, pd.Series]) -> None:
    """`readings` has the columns output and value, and time for series."""

    def calibrated(rows: pd.DataFrame) -> lda.Calibration:
        index = rows.get("time", pd.Series(0, rows.index))
        table = rows.pivot_table("value", index, "output").reset_index(drop="time" not in rows)
        stated = {name: noise[name] for name in set(rows.output)} if isinstance(noise, dict) else noise
        return lda.calibrate(model, lda.read_observations(table, stated))

    print(calibrated(readings))
    scores = {}
    for name, unseen in parts.items():
        result, times = calibrated(readings[~unseen]), readings.time.unique() if "time" in readings else None
        band = lda.forecast(model, result, None if times is None else np.sort(times)).to_pandas()
        both = readings.assign(unseen=unseen).merge(band, on=list(readings.columns.drop("value")))
        left, kept = both[both.unseen], both[~both.unseen]
        scores[name] = {
            "left out": len(left),
            "inside the band": left.value.between(left.lower, left.upper).sum(),
            "rms error": np.sqrt(((left.estimate - left.value) ** 2).mean()),
            "band": (left.upper - left.lower).median(),
            "band at the others": (kept.upper - kept.lower).median(),
        }
    print(pd.DataFrame(scores).T.round(3).to_string(), end="\n\n")


def pumping_test(folder: Path) -> None:
    minutes = np.geomspace(0.1, 900, 40)
    design = 10 ** qmc.scale(qmc.Halton(2, seed=0).random(64), np.log10([10, 1e-6]), np.log10([300, 1e-3]))

    def theis(k: float, storage: float) -> pd.DataFrame:
        scale, spread = DISCHARGE / (4 * np.pi * k * THICKNESS), 4 * k * minutes / MINUTES_A_DAY / storage
        return pd.DataFrame({"time": minutes} | {n: -scale * exp1(r**2 / spread) for n, r in WELLS.items()})

    table = pd.concat(theis(*row).assign(case=case) for case, row in enumerate(design))
    runs = lda.read_snapshots(table, parameters=pd.DataFrame(design, columns=["k", "Ss"]).rename_axis("case"))
    readings = pd.concat(
        [read_series(folder / f"piezometer_{name}.txt", name) for name in WELLS], ignore_index=True
    )
    parts = {name: readings.output == name for name in WELLS} | {"after 100 min": readings.time > 100}
    leave_out(lda.fit(runs, progress=False), readings, 0.005, parts)


def aluminium(folder: Path) -> None:
    table, measured = pd.read_csv(folder / "runs.csv"), pd.read_csv(folder / "measured.csv").iloc[0]
    outputs = [name for name in measured.index if not name.endswith("_std")]
    runs = lda.read_snapshots(table, parameter_names=list(table.columns[1:].drop(outputs)))
    noise, start = {name: measured[f"{name}_std"] for name in outputs}, time.perf_counter()
    model = lda.fit(runs.select(range(len(runs) - TWINS)), progress=False)
    twins = runs.select(range(len(runs) - TWINS, len(runs)))
    summary = lda.evaluate(model, twins, None, lda.ObservationDesign(noise_std=noise)).summary().loc["mean"]
    print(f"Twins: {summary.round(1).to_dict()}, in {time.perf_counter() - start:.0f} s with training")
    readings = pd.DataFrame({"output": outputs, "value": measured[outputs].to_numpy()})
    shots = readings.output.str.split("_").str[0]
    leave_out(model, readings, noise, {shot: shots == shot for shot in shots.unique()})


def copper(folder: Path) -> None:
    runs = lda.read_snapshots(
        str(folder / "runs/*.txt"), parameters=folder / "design.txt", fields=["velocity"]
    )
    readings = read_series(folder / "measured.txt", "velocity")
    third = pd.qcut(readings.time, 3, labels=False)
    parts = {"middle third": third == 1, "last third": third == 2}
    leave_out(lda.fit(runs, progress=False), readings, None, parts)


def read_series(path: Path, output: str) -> pd.DataFrame:
    return pd.DataFrame(np.loadtxt(path), columns=["time", "value"]).assign(output=output)


def main() -> None:
    studies = {"oude_korendijk": pumping_test, "al5083": aluminium, "copper": copper}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", choices=list(studies), default=list(studies))
    arguments = parser.parse_args()
    for name in arguments.sets:
        studies[name](arguments.folder / name)


if __name__ == "__main__":
    main()
