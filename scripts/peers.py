"""The peers of the speed benchmark. Each gets one problem's own surrogate, cost and start."""

import contextlib
import io
from collections.abc import Callable
from unittest import mock

import numpy as np
import torch
from scipy.optimize import least_squares
from torch import Tensor

from latentda.inference.problem import Problem

TOLERANCE = 1e-4
"""The relative fall in cost at which every minimiser stops: a tenth of the 0.1% that it must reach."""


def scipy_least_squares(problem: Problem) -> Tensor:
    """Trust-region reflective. One batched forward pass gives the residual and the Jacobian at a point."""
    latest: dict[str, np.ndarray] = {}
    step = problem.terms[0].experiments.forward.step

    def residual(controls: np.ndarray) -> np.ndarray:
        steps = np.where(controls > 0.5, -step, step)
        points = torch.from_numpy(np.r_[controls[None], controls + np.diag(steps)])[None]
        values = np.c_[problem.misfit(points)[0].numpy(), problem.prior.residual(points)[0].numpy()]
        latest["jacobian"] = (values[1:] - values[0]).T / steps
        return values[0]

    start = problem.prior.centre()[0].numpy()
    found = least_squares(
        residual, start, lambda _: latest["jacobian"], (0, 1), ftol=TOLERANCE, x_scale="jac"
    )
    return torch.from_numpy(found.x)


def ensemble_smoother(problem: Problem, members: int, inflation: np.ndarray) -> Tensor:
    from iterative_ensemble_smoother import ESMDA

    variance = (problem.terms[0].covariance.scale[0] ** -2).numpy()
    smoother = ESMDA(variance, problem.terms[0].observed[0].numpy(), alpha=inflation.astype("f4"), seed=0)
    ensemble = problem.prior.draw(members, torch.Generator().manual_seed(0))[0].T.float().numpy()
    for _ in inflation:
        smoother.prepare_assimilation(
            Y=problem.terms[0].experiments.predict(torch.from_numpy(ensemble.T).double()[None])[0].T.numpy()
        )
        ensemble = smoother.assimilate_batch(X=ensemble).clip(0, 1)
    return torch.from_numpy(ensemble.mean(1)).double()


def torchda_3dvar(example: Problem) -> Callable[[Problem], Tensor]:
    """Its 3D-Var with early stopping, at the best of ten settings tried on training runs.

    It inverts R in every call; here that is done once, and not timed.
    """
    from torchda import variational

    covariance = (example.terms[0].covariance.scale[0] ** -2).diag()
    invert = variational._get_matrix_inv_and_J_func
    inverted = invert(covariance)

    def solve(problem: Problem) -> Tensor:
        root, start = problem.prior.root.float(), problem.prior.centre()[0].float()
        patience = (10, TOLERANCE * problem.terms[0].observed.shape[1])
        once = mock.patch.object(
            variational, invert.__name__, lambda m: inverted if m is covariance else invert(m)
        )
        with once, torch.enable_grad(), contextlib.redirect_stdout(io.StringIO()):
            found, _ = variational.apply_3DVar(
                lambda controls: problem.terms[0].experiments.predict(controls.double()[None]),
                *(root @ root.T, covariance, start, problem.terms[0].observed[0]),
                optimizer_cls=torch.optim.Adam,
                optimizer_args={"lr": 0.05, "betas": (0.7, 0.999)},
                early_stop=patience,
                record_log=False,
            )
        return found.detach().ravel().double()

    return solve
