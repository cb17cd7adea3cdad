"""`calibrate`: from a model and observations to estimates, intervals and verdicts."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from latentda.core.observations import DerivedObservations, Observations
from latentda.emulation.model import Model
from latentda.inference.methods.settings import Method
from latentda.observing.known import KnownValues
from latentda.workflows.calibrator import Calibrator
from latentda.workflows.request import Priors
from latentda.workflows.result import Calibration


def calibrate(
    model: Model,
    observations: Observations | DerivedObservations,
    known: KnownValues | None = None,
    *,
    common: Sequence[str] | None = None,
    method: str | Method = "adam",
    priors: Priors | None = None,
    background: Mapping[str, ArrayLike] | None = None,
    **settings: Any,
) -> Calibration:
    """As `Calibrator.calibrate`. The work that later calls can reuse stays with the model."""
    return Calibrator(model, model.memory).calibrate(
        observations, known, common=common, method=method, priors=priors, background=background, **settings
    )
