"""Weights & Biases. Without `logger=wandb`, the files under `out` are the whole record."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from latentda.cli.job import Job
from latentda.cli.schemas import Logger
from latentda.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Tracker:
    run: Any = None

    def log(self, values: Mapping[str, float]) -> None:
        if self.run is not None:
            self.run.log(dict(values))

    def log_results(
        self, figures: Mapping[str, bytes], tables: "Mapping[str, pd.DataFrame] | None" = None
    ) -> None:
        if self.run is not None:
            import wandb
            from PIL import Image

            images = {name: wandb.Image(Image.open(io.BytesIO(png))) for name, png in figures.items()}
            self.run.log(
                images | {name: wandb.Table(dataframe=table) for name, table in (tables or {}).items()}
            )


@contextmanager
def tracked(logger: Logger, job: Job) -> Iterator[Tracker]:
    if not logger.wandb:
        yield Tracker()
        return
    import wandb

    group = logger.group or (job.sweep and "-".join([job.command, *Path(job.sweep).parts[-2:]]))
    try:
        run = wandb.init(
            project=logger.project,
            entity=logger.entity,
            group=group,
            job_type=job.command,
            config=job.config,
            mode="offline" if logger.offline else None,
        )
    except wandb.Error as error:
        raise InputError(
            f"W&B did not start: {error} Run `wandb login`, or set logger.offline=true."
        ) from error
    with run:  # a run left open would swallow the next job of a sweep
        yield Tracker(run)
