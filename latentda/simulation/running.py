"""Running one job's share of a campaign: in parallel, with retries, and saving each case as it ends."""

import shutil
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from pathlib import Path

from tqdm.auto import tqdm

from latentda.core.snapshots import Snapshots
from latentda.simulation.screening import (
    fault_of,
    require_same_layout,
    require_usable_names,
    without_echoes,
)
from latentda.simulation.simulator import CaseError, Point, Run, Simulator
from latentda.simulation.workfolder import WorkFolder

Outcome = Run | str
"""A run, or the reason why a case has none."""


def run_cases(
    simulator: Simulator, share: Mapping[str, Point], work: WorkFolder, workers: int, extend: Snapshots | None
) -> dict[str, str]:
    """Run and save the cases that are not saved yet. Returns the reason for each failure."""
    pending = {case: point for case, point in share.items() if not work.has(case)}
    reference = _reference([case for case in share if case not in pending], work, extend)
    failed = {}
    with (
        closing(_outcomes(simulator, pending, work, workers)) as outcomes,
        tqdm(desc="Simulating", unit="case", total=len(share), initial=len(share) - len(pending)) as progress,
    ):
        for case, outcome in outcomes:
            if isinstance(outcome, Run):
                run = without_echoes(outcome, share[case])
                require_usable_names(run, share[case])
                reference = reference or (run, f"case {case}")
                require_same_layout(case, run, *reference)
                work.save(case, run)
            else:
                values = ", ".join(f"{name}={value:.6g}" for name, value in share[case].items())
                failed[case] = f"at {values}: {outcome}"
                progress.set_postfix(failed=len(failed))
            progress.update()
    return failed


def _reference(saved: Sequence[str], work: WorkFolder, extend: Snapshots | None) -> tuple[Run, str] | None:
    """An earlier run that new ones must be like, and its name."""
    if extend is not None:
        return Run.first_of(extend), extend.source
    return (work.load(saved[0]), f"case {saved[0]} in {work.path}") if saved else None


def _outcomes(
    simulator: Simulator, pending: Mapping[str, Point], work: WorkFolder, workers: int
) -> Generator[tuple[str, Outcome], None, None]:
    """Each case with its outcome, as they end."""
    cases, size = list(pending), simulator.batch_size
    batches = ({case: pending[case] for case in cases[i : i + size]} for i in range(0, len(cases), size))
    pool = ThreadPoolExecutor(workers)
    try:
        with simulator.supervised():
            for future in as_completed(pool.submit(_run_batch, simulator, batch, work) for batch in batches):
                yield from future.result().items()
    finally:
        pool.shutdown(cancel_futures=True)


def _run_batch(simulator: Simulator, batch: Mapping[str, Point], work: WorkFolder) -> dict[str, Outcome]:
    folder = work.path / f"case-{next(iter(batch))}"
    for _ in range(1 + simulator.retries):
        outcomes = dict(zip(batch, _attempt(simulator, list(batch.values()), folder), strict=True))
        failures = {case: why for case, why in outcomes.items() if isinstance(why, str)}
        if not failures:
            shutil.rmtree(folder, ignore_errors=True)
            return outcomes
    note = f" (its files are in {work.set_aside(folder)})" if folder.exists() else ""
    return outcomes | {case: why + note for case, why in failures.items()}


def _attempt(simulator: Simulator, points: Sequence[Point], folder: Path) -> list[Outcome]:
    shutil.rmtree(folder, ignore_errors=True)  # left by an earlier attempt, or by a job that was killed
    try:
        runs = simulator.run(points, folder)
    except CaseError as error:
        return [str(error)] * len(points)
    return [fault_of(run, simulator.solid_cells) or run for run in runs]
