"""Running a simulator over a design: in parallel, resumably, and on one or many jobs."""

import hashlib
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from latentda.core.errors import InputError, abridged, require_known
from latentda.core.netcdf import require_valid_names
from latentda.core.snapshots import Snapshots
from latentda.core.writing import refuse_to_replace
from latentda.simulation.design import Design, check_ranges, given_design, sobol_design
from latentda.simulation.packing import check_extension, new_labels, pack
from latentda.simulation.running import run_cases
from latentda.simulation.settings import (
    FLOWS,
    CampaignSettings,
    CavityFlow,
    CommandFlow,
    DamFlow,
    Flow,
    OpenFoamFlow,
    PythonFlow,
)
from latentda.simulation.simulator import Point, Simulator
from latentda.simulation.workfolder import WorkFolder


@dataclass(frozen=True)
class CampaignReport:
    path: Path | None
    """The file written, or None when other jobs have yet to end; the cases are then this job's alone."""
    finished: tuple[str, ...]
    """The new cases."""
    failed: Mapping[str, str]
    """The cases left out, each with the reason."""
    ignored: tuple[str, ...] = ()
    """What the simulator gave that is not in the file, being neither an output nor a coordinate."""

    def __str__(self) -> str:
        where = f"Wrote {self.path}" if self.path else "The last job to end writes the file. This job"
        lines = [f"{where}: {len(self.finished)} cases finished, {len(self.failed)} failed."]
        lines += [f"  case {case}: {reason}" for case, reason in self.failed.items()]
        if self.ignored:
            lines.append(f"Not kept, being no field, series or number: {abridged(self.ignored)}.")
        return "\n".join(lines)


def simulate(
    flow: Flow | str,
    out: str | Path,
    settings: CampaignSettings | None = None,
    *,
    points: Mapping[str, ArrayLike] | None = None,
    extend: Snapshots | None = None,
    **changes: Any,
) -> CampaignReport:
    """Run `flow` over a Sobol design, or at `points`, and write the runs to `out` after those of `extend`.

    Any of `CampaignSettings` may be given as a keyword: `simulate("cavity", "cavity.nc", cases=32)`.
    """
    import joblib

    settings, out = replace(settings or CampaignSettings(), **changes), Path(out)
    if isinstance(flow, str):
        require_known("flow", [flow], FLOWS)
        flow = FLOWS[flow]()
    job, jobs = settings.shard or (0, 1)
    if not 0 <= job < jobs:
        raise InputError(f"shard is {job} of {jobs}. Number the jobs from 0 to one less than their count.")
    workers = joblib.cpu_count() if settings.workers is None else settings.workers
    if workers < 1:
        raise InputError(f"workers is {workers}. Use at least 1.")
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give out= the name of a file.")
    refuse_to_replace(out, settings.overwrite)
    check_ranges(flow.ranges)
    require_valid_names(flow.ranges)
    if extend is not None:
        check_extension(extend, flow.ranges, out)
    if points is None:
        design = sobol_design(
            flow.ranges, settings.cases, settings.seed, extend.parameters if extend else None
        )
    else:
        design = given_design(flow.ranges, points)
    rows = np.stack(list(design.values()), -1).tolist()
    labels = new_labels(len(rows), extend)
    cases = {case: dict(zip(design, row, strict=True)) for case, row in zip(labels, rows, strict=True)}

    work = WorkFolder(out, job, jobs)
    simulator = _simulator(flow, design, settings.device, workers, [out, work.path, work.failed_path])
    with closing(simulator), work.joined(_describe(flow, simulator, cases)):
        share = {case: cases[case] for case in labels[job::jobs]}
        failed = run_cases(simulator, share, work, workers, extend)
        if (all_failed := work.sign_off(failed)) is None:
            return CampaignReport(None, tuple(filter(work.has, share)), failed)
        finished = {case: point for case, point in cases.items() if work.has(case)}
        failed = {case: all_failed[case] for case in cases if case not in finished}
        if finished:
            pack(out, finished, work.load, flow.ranges, extend)
            ignored = work.load(next(iter(finished))).ignored
    work.remove()
    if not finished:
        raise InputError(
            f"Every case failed, so {out} was not written. Case {labels[0]}: {failed[labels[0]]}"
        )
    return CampaignReport(out, tuple(finished), failed, ignored)


def _simulator(flow: Flow, design: Design, device: str, workers: int, results: list[Path]) -> Simulator:
    """Each is imported only when chosen, because each needs other slow libraries."""
    if isinstance(flow, CavityFlow):
        from latentda.simulation.flows.cavity import Cavity

        return Cavity(flow, design, device)
    if isinstance(flow, DamFlow):
        from latentda.simulation.flows.dam import Dam

        return Dam(flow, design)
    if isinstance(flow, OpenFoamFlow):
        from latentda.simulation.flows.openfoam import OpenFoamCase

        return OpenFoamCase(flow)
    if isinstance(flow, PythonFlow):
        from latentda.simulation.flows.function import Function

        return Function(flow, workers)
    if isinstance(flow, CommandFlow):
        from latentda.simulation.flows.command import Command

        return Command(flow, design, results)
    raise InputError(f"flow must be a name or the settings of one of: {', '.join(FLOWS)}.")


def _describe(flow: Flow, simulator: Simulator, cases: Mapping[str, Point]) -> dict[str, Any]:
    """All that decides the results. A function or a template counts by its content, not by its address."""
    ignored = ("ranges", "timeout", "retries", "function", "template")
    return {
        "flow": type(flow).__name__,
        **{f"flow.{key}": value for key, value in vars(flow).items() if key not in ignored},
        "the simulator's source": hashlib.sha256(simulator.fingerprint.encode()).hexdigest(),
        # Rounded, because the jobs' machines may differ in the last digit of a power.
        "the design (cases, seed, ranges or points)": {
            case: {name: f"{value:.12g}" for name, value in point.items()} for case, point in cases.items()
        },
    }
