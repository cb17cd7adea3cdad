"""The finished cases of an unfinished campaign, shared by its jobs and kept when they are killed."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from latentda.core.domain import Grid, Mesh
from latentda.core.errors import InputError
from latentda.core.writing import atomic
from latentda.simulation.simulator import Run


class WorkFolder:
    """As seen by job `job` of `jobs`."""

    def __init__(self, out: Path, job: int, jobs: int) -> None:
        self.path = out.with_name(f"{out.name}.work")
        self.failed_path = out.with_name(f"{out.name}.failed")
        self._job, self._jobs = job, jobs
        self._manifest = self.path / "campaign.json"
        self._lock = self.path / "campaign.lock"

    @contextmanager
    def joined(self, campaign: Mapping[str, Any]) -> Iterator[None]:
        """Start or resume the campaign with this description."""
        if any(self.path.glob("[!.]*")) and not self._lock.exists() and not self._manifest.exists():
            raise InputError(
                f"{self.path} is in the way and is no campaign's. Move it or choose another out=."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        running = FileLock(self._receipt(self._job).with_suffix(".lock"), timeout=0)
        with FileLock(self._lock):
            try:
                running.acquire()
            except Timeout:
                raise InputError(
                    f"{self.path} is in use by the same job, still running. Let it end."
                ) from None
        try:
            with FileLock(self._lock):
                self._claim(json.loads(json.dumps(campaign)))
                self._receipt(self._job).unlink(missing_ok=True)
            yield
        finally:
            running.release()

    def _claim(self, campaign: dict[str, Any]) -> None:
        earlier = json.loads(self._manifest.read_text()) if self._manifest.exists() else campaign
        if changed := [key for key in campaign if earlier.get(key) != campaign[key]]:
            if any(self.path.glob("*.npz")):
                raise InputError(
                    f"{self.path} holds runs of a campaign that differs in {', '.join(changed)}. "
                    "Repeat its settings to resume it, choose another out=, or delete that folder."
                )
            for receipt in self.path.glob("job-*.json"):
                receipt.unlink()
        _write_json(campaign, self._manifest)

    def sign_off(self, failed: Mapping[str, str]) -> dict[str, str] | None:
        """Record the end of this job. The last job to end, and no other, gets the failures of them all."""
        with FileLock(self._lock):
            _write_json(failed, self._receipt(self._job))
            receipts = [self._receipt(job) for job in range(self._jobs)]
            if not all(receipt.exists() for receipt in receipts):
                return None
            return {case: why for path in receipts for case, why in json.loads(path.read_text()).items()}

    def _receipt(self, job: int) -> Path:
        return self.path / f"job-{job}-of-{self._jobs}.json"

    def has(self, case: str) -> bool:
        return (self.path / f"{case}.npz").exists()

    def save(self, case: str, run: Run) -> None:
        arrays: dict[str, Any] = {
            "fields": run.fields,
            "times": run.times,
            "units": json.dumps(dict(run.units)),
            "series": run.series,
            "numbers": run.numbers,
            "named_values": run.named_values,
            "ignored": run.ignored,
        }
        if isinstance(run.domain, Grid):
            arrays |= dict(zip(run.domain.axes, run.domain.coordinates, strict=True))
        else:
            arrays |= {"points": run.domain.points, "cells": run.domain.cells}
        with atomic(self.path / f"{case}.npz") as scratch:
            np.savez(scratch, values=run.values, **{k: v for k, v in arrays.items() if v is not None})

    def load(self, case: str) -> Run:
        with np.load(self.path / f"{case}.npz") as file:
            axes = tuple(file[axis] for axis in "xyz" if axis in file)

            def names(key: str) -> tuple[str, ...]:
                return tuple(map(str, file.get(key, ())))

            values = file["values"]
            return Run(
                domain=Mesh(file["points"], file.get("cells")) if "points" in file else Grid(axes),
                fields=names("fields"),
                times=file.get("times"),
                values=values,
                units=json.loads(file["units"].item()),
                series=names("series"),
                numbers=names("numbers"),
                named_values=file.get("named_values", np.zeros((len(values), 0))),
                ignored=names("ignored"),
            )

    def set_aside(self, folder: Path) -> Path:
        """Move the folder of a failed case to where it outlasts the campaign."""
        kept = self.failed_path / folder.name
        shutil.rmtree(kept, ignore_errors=True)
        self.failed_path.mkdir(exist_ok=True)
        return folder.rename(kept)

    def remove(self) -> None:
        shutil.rmtree(self.path)


def _write_json(content: Mapping[str, Any], path: Path) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(content))
