"""Simulate a cavity flow, learn it, and recover an unseen run's parameters from eight noisy sensors."""

import sys
from pathlib import Path

import latentda as lda
from latentda.report.calibration import write_calibration_report
from latentda.report.twin import write_twin_picture

out = Path(sys.argv[1])
for name, cases, seed in (("runs", 64, 0), ("unseen", 1, 7)):
    if not (out / f"{name}.nc").exists():
        print(lda.simulate("cavity", out / f"{name}.nc", cases=cases, seed=seed))
if not (out / "model" / "model.json").exists():
    lda.fit(lda.read_snapshots(out / "runs.nc")).save(out / "model")

sensors = [(x, y) for x in (0.25, 0.45, 0.65, 0.85) for y in (0.6, 0.85)]
design = lda.ObservationDesign(sensors, times=[1, 2, 3, 4], noise_std=0.01)
twin = lda.evaluate(lda.load(out / "model"), lda.read_snapshots(out / "unseen.nc"), observations=design)

table = twin.calibration.table().drop(columns="case")
table.insert(1, "true", [f"{value:.4g}" for value in twin.truth[0]])
print(f"\n{table.to_string(index=False)}\n")
write_twin_picture(twin, out / "demo.png")
write_calibration_report(twin.calibration, out / "report.html", {"Command": "make demo"})
print(f"Wrote {out / 'demo.png'} and {out / 'report.html'}")
