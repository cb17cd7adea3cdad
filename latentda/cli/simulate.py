"""`latentda simulate`."""

from pathlib import Path

import latentda as lda
from latentda.cli.job import Job
from latentda.cli.schemas import SimulateConfig, settings_in
from latentda.simulation.settings import CampaignSettings


def run(config: SimulateConfig, job: Job) -> None:
    settings = CampaignSettings(**settings_in(config, CampaignSettings))
    # The shards of one campaign share its file, though they are jobs of a sweep.
    out = Path(config.out) if config.shard and config.out else job.file("runs.nc")
    extend = None if config.extend is None else lda.read_snapshots(config.extend)
    points = None
    if config.calibration is not None:
        posterior = lda.load_posterior(config.calibration)
        for line in posterior.remarks():
            print(line)
        points = posterior.draw(config.cases, config.seed)
    print(lda.simulate(config.flow, out, settings, points=points, extend=extend))
