"""The user's choices for one calibration, checked against the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from latentda.core.device import resolve_device
from latentda.core.errors import InputError, require_known
from latentda.core.parameters import Parameter
from latentda.core.priors import Prior
from latentda.emulation.model import Model
from latentda.inference.background import Background, make_background
from latentda.inference.methods.registry import checked_method
from latentda.inference.methods.settings import Method
from latentda.workflows.settings import CalibrationSettings

Priors = Mapping[str, Prior | Mapping[str, float]]


@dataclass(frozen=True, eq=False)
class Request:
    model: Model
    controls: tuple[Parameter, ...]
    """The parameters to estimate."""
    common: tuple[str, ...]
    """Those of them that have one value in all cases."""
    priors: Mapping[str, Prior]
    method: Method
    settings: CalibrationSettings

    @classmethod
    def checked(
        cls,
        model: Model,
        controls: Sequence[str],
        common: Sequence[str] = (),
        priors: Priors | None = None,
        method: str | Method = "adam",
        **settings: Any,
    ) -> "Request":
        require_known("parameter", controls, model.space.names, "controls")
        require_known("estimated parameter", common, controls, "common")
        require_known("estimated parameter", priors or {}, controls, "priors")
        require_known("setting", settings, vars(CalibrationSettings()))
        chosen = CalibrationSettings(**settings)
        chosen.check()
        return cls(
            model,
            tuple(model.space[name] for name in controls),
            tuple(name for name in controls if name in common),
            {name: _as_prior(name, prior) for name, prior in (priors or {}).items()},
            checked_method(method),
            chosen,
        )

    @property
    def indices(self) -> list[int]:
        """Of the controls, among the model's parameters."""
        return [self.model.space.parameters.index(control) for control in self.controls]

    @property
    def corrected(self) -> bool:
        return self.settings.cost == "corrected"

    @property
    def device(self) -> torch.device:
        return resolve_device(self.settings.device)

    @property
    def key(self) -> str:
        """Equal for requests to one model that are."""
        return repr((self.controls, self.common, self.priors, self.method, self.settings))

    def background(self, with_priors: bool = True) -> Background:
        """Of one experiment's controls."""
        model, priors = self.model, self.priors if with_priors else {}
        return make_background(
            model.space, model.prior, self.indices, priors, self.settings.background_scale, self.device
        )


def _as_prior(name: str, prior: Prior | Mapping[str, float]) -> Prior:
    if isinstance(prior, Prior):
        return prior
    if not isinstance(prior, Mapping):
        raise InputError(
            f"priors.{name} is {prior}. Name its numbers, as in {{low:1,high:2}} or {{mean:1,std:0.1}}."
        )
    require_known("key", prior, vars(Prior()), f"priors.{name}")
    return Prior(**prior)
