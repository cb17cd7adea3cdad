"""Which solver each method's settings call for."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from latentda.core.errors import InputError, require_known
from latentda.inference.methods.adam import AdamSolver
from latentda.inference.methods.enkf import EnKFSolver
from latentda.inference.methods.esmda import ESMDASolver
from latentda.inference.methods.gauss_newton import GaussNewtonSolver
from latentda.inference.methods.mcmc import MCMCSolver
from latentda.inference.methods.plain_adam import PlainAdamSolver
from latentda.inference.methods.settings import (
    ESMDA,
    MCMC,
    METHODS,
    Adam,
    EnKF,
    GaussNewton,
    Method,
    PlainAdam,
)
from latentda.inference.methods.solver import Solver

SOLVERS: dict[type[Method], Callable[[Any], Solver]] = {
    Adam: AdamSolver,
    GaussNewton: GaussNewtonSolver,
    PlainAdam: PlainAdamSolver,
    EnKF: EnKFSolver,
    ESMDA: ESMDASolver,
    MCMC: MCMCSolver,
}


def checked_method(method: str | Method) -> Method:
    """A copy, so that the user may go on changing theirs."""
    if isinstance(method, str):
        require_known("method", [method], METHODS)
        return METHODS[method]()
    if type(method) not in SOLVERS:
        raise InputError(f"method is {method!r}. Choose from: {', '.join(METHODS)}.")
    method.check()
    return replace(method)


def solver_for(method: Method) -> Solver:
    return SOLVERS[type(method)](method)
