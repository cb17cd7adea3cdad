"""`latentda place`."""

import latentda as lda
from latentda.cli.job import Job
from latentda.cli.schemas import PlaceConfig, settings_in
from latentda.core.writing import refuse_to_replace, write_csv
from latentda.workflows.settings import PlacementSettings


def run(config: PlaceConfig, job: Job) -> None:
    out = job.file("sensors.csv")
    refuse_to_replace(page := out.with_suffix(".html"), config.overwrite)
    settings = settings_in(config, PlacementSettings)
    placement = lda.place(lda.load(config.model), config.controls, config.observations, **settings)
    print(placement)
    from latentda.report.placement import write_placement_report

    write_csv(placement.chosen, out)
    write_placement_report(placement, page, job.provenance())
    print(f"Wrote {out} and {page}")
