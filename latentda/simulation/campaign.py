"""Running a simulator over a design: in parallel, resumably, and on one or many jobs."""

import hashlib
import shutil
from collections.abc import Generator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from tqdm.auto import tqdm

from latentda.core.errors import InputError, require_known
from latentda.core.snapshots import Snapshots
from latentda.core.writing import refuse_to_replace
from latentda.simulation.design import Design, check_ranges, given_design, sobol_design
from latentda.simulation.packing import check_extension, new_labels, pack, require_same_layout
from latentda.simulation.settings import (
    FLOWS,
    CampaignSettings,
    CavityFlow,
    DamFlow,
    Flow,
    OpenFoamFlow,
    PythonFlow,
)
from latentda.simulation.simulator import CaseError, Point, Run, Simulator
from latentda.simulation.workfolder import WorkFolder


@dataclass(frozen=True)
class CampaignReport:
    path: Path | None
    """The file written, or None when other jobs have yet to end; the cases are then this job's alone."""
    finished: tuple[str, ...]
    """The new cases."""
    failed: Mapping[str, str]
    """The cases left out, each with the reason."""

    def __str__(self) -> str:
        where = f"Wrote {self.path}" if self.path else "The last job to end writes the file. This job"
        summary = f"{where}: {len(self.finished)} cases finished, {len(self.failed)} failed."
        return "\n".join([summary, *(f"  case {case}: {reason}" for case, reason in self.failed.items())])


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
    simulator = _simulator(flow, design, settings.device, workers)
    with closing(simulator), work.joined(_describe(flow, simulator, cases)):
        share = {case: cases[case] for case in labels[job::jobs]}
        failed = _run_share(simulator, share, work, out, workers, extend)
        if (all_failed := work.sign_off(failed)) is None:
            return CampaignReport(None, tuple(filter(work.has, share)), failed)
        finished = {case: point for case, point in cases.items() if work.has(case)}
        failed = {case: all_failed[case] for case in cases if case not in finished}
        if finished:
            pack(out, finished, work.load, flow.ranges, extend)
    work.remove()
    if not finished:
        raise InputError(
            f"Every case failed, so {out} was not written. Case {labels[0]}: {failed[labels[0]]}"
        )
    return CampaignReport(out, tuple(finished), failed)


def _simulator(flow: Flow, design: Design, device: str, workers: int) -> Simulator:
    """Each is imported only when chosen, because each needs other slow libraries."""
    if isinstance(flow, CavityFlow):
        from latentda.simulation.flows.cavity import Cavity

        return Cavity(flow, design, device)
    if isinstance(flow, DamFlow):
        from latentda.simulation.flows.dam import Dam

        return Dam(flow, design)
    if isinstance(flow, OpenFoamFlow):
        from latentda.simulation.flows.template import Template

        return Template(flow)
    if isinstance(flow, PythonFlow):
        from latentda.simulation.flows.function import Function

        return Function(flow, workers)
    raise InputError(f"flow must be a name or the settings of one of: {', '.join(FLOWS)}.")


def _describe(flow: Flow, simulator: Simulator, cases: Mapping[str, Point]) -> dict[str, Any]:
    """All that decides the results. A function or a template counts by its content, not by its address."""
    ignored = ("ranges", "timeout", "function", "template")
    return {
        "flow": type(flow).__name__,
        **{f"flow.{key}": value for key, value in vars(flow).items() if key not in ignored},
        "the simulator's source": hashlib.sha256(simulator.fingerprint.encode()).hexdigest(),
        # Rounded, because the jobs' machines may differ in the last digit of a power.
        "the design (cases, seed, ranges or points)": {
            case: {name: f"{value:.12g}" for name, value in point.items()} for case, point in cases.items()
        },
    }


def _run_share(
    simulator: Simulator,
    share: Mapping[str, Point],
    work: WorkFolder,
    out: Path,
    workers: int,
    extend: Snapshots | None,
) -> dict[str, str]:
    """Run and save the cases that are not saved yet. Returns the reason for each failure."""
    pending = {case: point for case, point in share.items() if not work.has(case)}
    reference = None if extend is None else (Run.first_of(extend), extend.source)
    failed = {}
    with (
        closing(_outcomes(simulator, pending, work, out, workers)) as outcomes,
        tqdm(desc="Simulating", unit="case", total=len(share), initial=len(share) - len(pending)) as progress,
    ):
        for case, outcome in outcomes:
            if isinstance(outcome, Run):
                reference = reference or (outcome, f"case {case}")
                require_same_layout(case, outcome, *reference)
                if clash := set(share[case]) & {*outcome.fields, *outcome.domain.axes, "time", "case"}:
                    raise InputError(f"flow.ranges.{clash.pop()} is also a field or an axis. Rename it.")
                work.save(case, outcome)
            else:
                values = ", ".join(f"{name}={value:.6g}" for name, value in share[case].items())
                failed[case] = f"at {values}: {outcome}"
                progress.set_postfix(failed=len(failed))
            progress.update()
    return failed


def _outcomes(
    simulator: Simulator, pending: Mapping[str, Point], work: WorkFolder, out: Path, workers: int
) -> Generator[tuple[str, Run | str], None, None]:
    """Each case with its run or the reason why it has none, as they end."""

    def attempt(batch: list[str]) -> list[tuple[str, Run | str]]:
        folder = work.path / f"case-{batch[0]}"
        shutil.rmtree(folder, ignore_errors=True)  # left by a job that was killed
        try:
            runs = simulator.run([pending[case] for case in batch], folder)
        except CaseError as error:
            return [(case, f"{error}{_keep_for_inspection(folder, out)}") for case in batch]
        shutil.rmtree(folder, ignore_errors=True)
        return [
            (case, _divergence(run, simulator.solid_cells) or run)
            for case, run in zip(batch, runs, strict=True)
        ]

    cases, size = list(pending), simulator.batch_size
    pool = ThreadPoolExecutor(workers)
    try:
        for future in as_completed(
            pool.submit(attempt, cases[i : i + size]) for i in range(0, len(cases), size)
        ):
            yield from future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _keep_for_inspection(folder: Path, out: Path) -> str:
    if not folder.exists():
        return ""
    kept = out.with_name(f"{out.name}.failed") / folder.name
    shutil.rmtree(kept, ignore_errors=True)
    kept.parent.mkdir(exist_ok=True)
    return f" (its files are in {folder.rename(kept)})"


def _divergence(run: Run, solid_cells: bool) -> str | None:
    bad = ~np.isfinite(run.values)
    if solid_cells and not bad.all():
        bad &= ~np.isnan(run.values).all((0, 1))
    if not bad.any():
        return None
    frame, field = np.argwhere(bad.any(-1))[0]
    return f"{run.fields[field]} is not finite" + (
        "" if run.times is None else f" at time {run.times[frame]:g}"
    )
