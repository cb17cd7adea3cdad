"""The settings of each method. Quick to import: they are also the command line's schemas."""

from dataclasses import dataclass

from latentda.core.errors import InputError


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
class Ensemble(Method):
    members: int = 100


@dataclass
class EnKF(Ensemble):
    """The stochastic ensemble Kalman filter, with one analysis for each observed time in turn."""

    name: str = "enkf"


@dataclass
class ESMDA(Ensemble):
    """The ensemble smoother with multiple data assimilation."""

    name: str = "esmda"
    iterations: int = 6


@dataclass
class MCMC(Method):
    """An ensemble of Markov chains, run until each is about 30 autocorrelation times long."""

    name: str = "mcmc"
    walkers: int = 32
    iterations: int = 5000


METHODS: dict[str, type[Method]] = {
    method.name: method for method in (Adam, GaussNewton, PlainAdam, EnKF, ESMDA, MCMC)
}
