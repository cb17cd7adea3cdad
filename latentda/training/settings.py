"""The recipes for surrogates, and where and how they are trained."""

from dataclasses import dataclass, field

from latentda.core.errors import InputError, check_seed, require_known


@dataclass
class Recipe:
    name: str = "recipe"

    def check(self) -> None:
        for name, value in vars(self).items():
            may_be_zero = name in ("alpha", "beta", "rank_penalty", "weight_decay")
            if isinstance(value, Recipe):
                value.check()
            elif type(value) in (int, float) and not (value > 0 or (may_be_zero and value == 0)):
                raise InputError(f"surrogate.{name} is {value}, but must be positive.")


@dataclass
class SurrogateRecipe(Recipe):
    """What all surrogates share: how their error is measured."""

    folds: int = 4
    """Cross-fitting: each run is held out from one of `folds` extra surrogates, and the main one sees all.

    With 1, a single surrogate is trained, and `validation_share` of the runs is held out from it.
    """
    validation_share: float = 0.2
    log_inputs: bool = True
    scale_outputs: bool = True
    """Learn the logarithm of an output of one sign, where that predicts it better."""

    def check(self) -> None:
        super().check()
        if self.validation_share >= 1:
            raise InputError("surrogate.validation_share must lie between 0 and 1.")

    @property
    def corrects_fields(self) -> bool:
        """Whether `predict` corrects whole fields by the held-out runs, as it always does named outputs."""
        return False


@dataclass
class OACAE(SurrogateRecipe):
    """The paper's two stages on POD coefficients, then regressor and decoder refined together."""

    name: str = "oacae"
    alpha: float = 0.05
    """The weight of the observable head's loss. At 0 there is no head."""
    beta: float = 1.0
    """The weight of the regressor's loss in the latent space."""
    modes: int | None = 256
    """The most POD modes that the dense networks work on. None takes the paper's convolutional networks."""
    latent_size: int = 48
    width: int = 160
    autoencoder_epochs: int = 6
    """An epoch is a pass over the training frames, repeated to at least `epoch_batches` batches."""
    regressor_epochs: int = 4
    refine: bool = True
    """Train regressor and decoder together, and correct predicted fields by the held-out runs."""
    refine_epochs: int = 24
    epoch_batches: int = 50
    batch_size: int = 256
    optimizer: str = "soap"
    """soap or adam. The rate warms up, then falls linearly to zero."""
    learning_rate: float = 0.02
    weight_decay: float = 0.05
    rank_penalty: float = 0.01

    def check(self) -> None:
        super().check()
        require_known("optimizer", [self.optimizer], ["soap", "adam"], "surrogate.optimizer")

    @property
    def corrects_fields(self) -> bool:
        return self.refine and self.modes is not None


@dataclass
class CAE(OACAE):
    name: str = "cae"
    alpha: float = 0.0


@dataclass
class PaperOACAE(OACAE):
    """The paper's recipe. It does not give sizes or rates, so those are ours."""

    name: str = "paper_oacae"
    folds: int = 1
    log_inputs: bool = False
    scale_outputs: bool = False
    modes: int | None = None
    latent_size: int = 16
    width: int = 128
    autoencoder_epochs: int = 50
    regressor_epochs: int = 40
    refine: bool = False
    batch_size: int = 32
    optimizer: str = "adam"
    learning_rate: float = 0.005
    weight_decay: float = 0.0


@dataclass
class PaperCAE(PaperOACAE):
    name: str = "paper_cae"
    alpha: float = 0.0


@dataclass
class PodGpr(SurrogateRecipe):
    """Gaussian-process regression of POD coefficients."""

    name: str = "pod_gpr"
    modes: int = 64
    iterations: int = 30
    """The most steps of L-BFGS on each kernel's marginal likelihood."""


@dataclass
class GaussianProcess(SurrogateRecipe):
    """A quadratic trend, which leaves the rest to the Gaussian process that corrects each value."""

    name: str = "gp"
    modes: int = 256

    @property
    def corrects_fields(self) -> bool:
        return True


@dataclass
class Auto(OACAE):
    """`oacae` for runs that have a field, and `gp` for series and numbers alone."""

    name: str = "auto"

    def chosen(self, has_fields: bool) -> SurrogateRecipe:
        """A setting that only a network has asks for the network."""
        changed = {key: value for key, value in vars(self).items() if value != getattr(Auto, key)}
        return (
            OACAE(**changed)
            if has_fields or set(changed) - set(vars(GaussianProcess()))
            else GaussianProcess(**changed)
        )


@dataclass
class Best(Recipe):
    """Train both, and keep the one that calibrates the held-out runs better."""

    name: str = "best"
    network: OACAE = field(default_factory=OACAE)
    pod_gpr: PodGpr = field(default_factory=PodGpr)


RECIPES: dict[str, type[Recipe]] = {
    recipe.name: recipe for recipe in (OACAE, CAE, PaperOACAE, PaperCAE, PodGpr, GaussianProcess, Auto, Best)
}


@dataclass
class TrainingSettings:
    seed: int = 0
    device: str = "auto"
    processes: int = 1
    """Above 1, every stage runs under DDP: a process per GPU, or that many on the CPU."""
    precision: str = "32-true"
    """Or bf16-mixed, or 16-mixed."""
    progress: bool = True

    def check(self) -> None:
        check_seed(self.seed)
        require_known("precision", [self.precision], ["32-true", "bf16-mixed", "16-mixed"])
        if self.processes < 1:
            raise InputError(f"processes is {self.processes}, but must be at least 1.")
