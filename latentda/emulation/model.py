"""A trained model: a surrogate, what it predicts, and the evidence on its error."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from torch import Tensor

from latentda.core.errors import abridged
from latentda.core.layout import OutputLayout
from latentda.core.parameters import ParameterSpace
from latentda.core.priors import DesignPrior
from latentda.core.snapshots import Snapshots
from latentda.emulation.held_out import HeldOut
from latentda.emulation.prediction import Predictor
from latentda.surrogates.surrogate import Surrogate


@dataclass(frozen=True, eq=False)
class Model:
    surrogate: Surrogate
    space: ParameterSpace
    prior: DesignPrior
    layout: OutputLayout
    held_out: HeldOut | None = None
    """Without it, the surrogate is taken as exact."""
    coefficients: Tensor | None = None
    """(2, run, frame, mode): the held-out runs and their predictions in the surrogate's basis.

    With them, `predict` corrects the surrogate as calibration does.
    """
    record: dict[str, Any] = field(default_factory=dict)
    """How it was made, as JSON: recipe, settings, cases, metrics and history."""
    memory: dict[str, dict[object, Any]] = field(default_factory=dict, init=False)
    """For the `Calibrator` behind `calibrate`. It is neither copied nor stored."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"memory": {}}

    def __repr__(self) -> str:
        ranges = ", ".join(f"{p.name} {p.low:.4g} to {p.high:.4g}" for p in self.space.parameters)
        return (
            f"Model({self.record.get('surrogate', 'function')}: "
            f"{abridged(self.layout.outputs)} from {ranges})"
        )

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.surrogate, self.space, self.layout, self.held_out, self.coefficients)

    def predict(
        self,
        parameters: Mapping[str, ArrayLike],
        times: ArrayLike | None = None,
        *,
        cases: Sequence[str] | None = None,
        extrapolate: bool = False,
    ) -> Snapshots:
        """Outputs for a value, or one per case, of every parameter. Each run is computed when it is read."""
        return self.predictor.snapshots(parameters, times, cases, extrapolate)

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        from latentda.emulation.folder import save  # which needs this class

        save(self, Path(path), overwrite)
