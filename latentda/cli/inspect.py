"""`latentda inspect`."""

import latentda as lda
from latentda.cli.job import Job
from latentda.cli.schemas import InspectConfig


def run(config: InspectConfig, job: Job) -> None:
    from latentda.report.inspection import describe, write_contact_sheet

    out = job.file("contact_sheet.png")
    snapshots = lda.read_snapshots(**vars(config.data))
    print(describe(snapshots))
    write_contact_sheet(snapshots, out)
    print(f"\nWrote {out}")
