"""The methods of assimilation and what they minimise."""

from dataclasses import dataclass

from latentda.core.errors import InputError, check_seed, require_known


@dataclass
class Method:
    name: str = "method"

    def check(self) -> None:
        for name, value in vars(self).items():
            least = 2 if name in ("members", "walkers") else 0
            if name != "name" and not value > least:
                raise InputError(f"method.{name} is {value}, but must be above {least}.")


@dataclass
class Minimiser(Method):
    iterations: int = 100
    tolerance: float = 1e-3
    """Stop once the cost can fall by less than this share of one observation's misfit."""


@dataclass
class Adam(Minimiser):
    """Adam in coordinates whitened by the cost's curvature, where the right step size is known."""

    name: str = "adam"
    iterations: int = 300


@dataclass
class GaussNewton(Minimiser):
    """Levenberg–Marquardt with bounds."""

    name: str = "gauss_newton"


@dataclass
class PlainAdam(Method):
    """The paper's minimiser: Adam from the background, at one learning rate in shares of the range."""

    name: str = "plain_adam"
    iterations: int = 300
    learning_rate: float = 0.03
    tolerance: float = 1e-5
    """Stop once ten iterations have lowered the cost by less than this share of it."""


@dataclass
class EnKF(Method):
    """The stochastic ensemble Kalman filter, with one analysis for each observed time in turn."""

    name: str = "enkf"
    members: int = 100


@dataclass
class ESMDA(Method):
    """The ensemble smoother with multiple data assimilation."""

    name: str = "esmda"
    members: int = 100
    iterations: int = 6


@dataclass
class MCMC(Method):
    """emcee's ensemble sampler, run until the chain is 30 autocorrelation times long."""

    name: str = "mcmc"
    walkers: int = 32
    iterations: int = 5000


METHODS: dict[str, type[Method]] = {
    method.name: method for method in (Adam, GaussNewton, PlainAdam, EnKF, ESMDA, MCMC)
}


@dataclass
class CalibrationSettings:
    level: float = 0.9
    cost: str = "corrected"
    """corrected counts surrogate error and resists outliers. plain is the paper's: R is the noise alone."""
    background_scale: float = 1.0
    """Multiplies the default background covariance B. Infinity leaves only the bounds."""
    seed: int = 0
    device: str = "auto"

    def check(self) -> None:
        require_known("cost", [self.cost], ["corrected", "plain"])
        if not 0 < self.level < 1:
            raise InputError(f"level is {self.level}. Give a probability between 0 and 1, such as 0.9.")
        check_seed(self.seed)
        if not self.background_scale > 0:
            raise InputError(f"background_scale is {self.background_scale}, but must be positive.")
