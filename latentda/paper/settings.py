"""What the paper's experiments compare, and with which settings. The values that it omits are ours."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from latentda.core.errors import InputError, require_known
from latentda.inference.methods.settings import EnKF, PlainAdam
from latentda.training.settings import PaperCAE, PaperOACAE, PodGpr
from latentda.workflows.settings import CalibrationSettings

Network = TypeVar("Network", bound=PaperOACAE)

SURROGATES = {"pod_gpr": "POD-GPR", "cae": "CAE", "oacae": "OACAE"}
METHODS = {"enkf": ("EnKF", "1T-EnKF", "2T-EnKF"), "var": ("Var", "3D-Var", "4D-Var")}
"""Each method's name: in general, with one observed time, and with two."""
VALIDATION_SHARE = 0.1
"""Of the training runs. They choose the networks' best epochs, and no surrogate is fitted to them."""


class Framework(NamedTuple):
    """A method with a surrogate. Both are names of keys of `PaperStudy`."""

    method: str
    surrogate: str

    def __str__(self) -> str:
        return f"{METHODS[self.method][0]} + {SURROGATES[self.surrogate]}"


FRAMEWORKS = {f"{method}_{name}": Framework(method, name) for method in METHODS for name in SURROGATES}


@dataclass
class Degradations:
    noise: float = 0.5
    """The standard deviation of the noise, as a share of each field's."""
    resolution: int = 8
    """Keep every n-th point along each axis."""
    masked: float = 0.9
    """The share of the points that is hidden at random."""
    block: list[float] = field(default_factory=lambda: [0.25, 0.75])
    """Keep from this share of every axis to that."""


@dataclass
class PaperStudy:
    name: str = "paper"
    controls: list[str] | None = None
    """The parameters to estimate; by default all. The others are known."""
    frameworks: list[str] = field(
        default_factory=lambda: ["enkf_pod_gpr", "var_cae", "var_oacae", "var_pod_gpr"]
    )
    """The last is not in the paper. It tells the effect of the method from that of the surrogate."""
    seeds: list[int] = field(default_factory=lambda: [0, 1, 2])
    """Every surrogate is trained once with each. The test cases are the same for all."""
    test_share: float = 0.2
    case: str | None = None
    """The test case of experiments 2 to 4. By default, one of median length."""
    windows: int = 10
    observation_std: float = 0.01
    """R is diagonal, with this standard deviation as a share of each field's, plus any added noise."""
    background_scale: float = 1.0
    degradations: Degradations = field(default_factory=Degradations)
    oacae: PaperOACAE = field(default_factory=lambda: PaperOACAE(validation_share=VALIDATION_SHARE))
    cae: PaperCAE = field(default_factory=lambda: PaperCAE(validation_share=VALIDATION_SHARE))
    pod_gpr: PodGpr = field(
        default_factory=lambda: PodGpr(folds=1, validation_share=VALIDATION_SHARE, log_inputs=False)
    )
    var: PlainAdam = field(default_factory=PlainAdam)
    enkf: EnKF = field(default_factory=EnKF)

    def quick(self) -> "PaperStudy":
        """The same study cut to a size that shows that it runs. Its figures mean nothing."""

        def shortened(recipe: Network) -> Network:
            return replace(recipe, autoencoder_epochs=1, regressor_epochs=1, epoch_batches=10)

        return replace(
            self,
            seeds=self.seeds[:1],
            windows=min(self.windows, 2),
            oacae=shortened(self.oacae),
            cae=shortened(self.cae),
            pod_gpr=replace(self.pod_gpr, modes=min(self.pod_gpr.modes, 8), iterations=5),
            var=replace(self.var, iterations=min(self.var.iterations, 10)),
        )

    def check(self) -> None:
        require_known("framework", self.frameworks, FRAMEWORKS, "experiment.frameworks")
        for name in ("frameworks", "seeds"):
            if not (values := getattr(self, name)) or len(set(values)) < len(values):
                raise InputError(f"experiment.{name} needs at least one entry, and each only once.")
        if min(self.seeds) < 0:
            raise InputError("experiment.seeds must not be negative.")
        if not 0 < self.test_share < 1:
            raise InputError("experiment.test_share must lie between 0 and 1.")
        for name in ("windows", "observation_std"):
            if not getattr(self, name) > 0:
                raise InputError(f"experiment.{name} is {getattr(self, name)}, but must be positive.")
        for part in (self.oacae, self.cae, self.pod_gpr, self.var, self.enkf):
            part.check()
        CalibrationSettings(background_scale=self.background_scale).check()


@dataclass
class PaperDam(PaperStudy):
    name: str = "paper_dam"
    controls: list[str] | None = field(default_factory=lambda: ["velocity", "barrier_height"])


@dataclass
class PaperCavity(PaperStudy):
    name: str = "paper_cavity"
    controls: list[str] | None = field(default_factory=lambda: ["lid_speed", "density"])


STUDIES: dict[str, type[PaperStudy]] = {study.name: study for study in (PaperStudy, PaperDam, PaperCavity)}
