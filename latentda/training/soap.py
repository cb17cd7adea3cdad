"""SOAP: Adam in the eigenbasis of each weight matrix's gradient covariances (Vyas et al., arXiv:2409.11321).

Regression to a few per cent is limited by ill-conditioning, not by gradient noise, and this is where a
matrix preconditioner saves most of Adam's steps.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM, MEMORY = 0.9, 0.98
STEPS_PER_BASIS = 40
LARGEST_SIDE = 1024


class SOAP(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                for weights in group["params"]:
                    if weights.grad is not None:
                        self._update(weights, weights.grad, group["lr"], group["weight_decay"])
        return loss

    def _update(self, weights: Tensor, gradient: Tensor, rate: float, decay: float) -> None:
        state = self.state[weights]
        if not state:
            state.update(count=0, mean=torch.zeros_like(weights), square=torch.zeros_like(weights))
        state["count"] += 1
        count = state["count"]
        state["mean"].lerp_(gradient, 1 - MOMENTUM)
        rotated = weights.ndim == 2 and max(weights.shape) <= LARGEST_SIDE
        mean = state["mean"]
        if rotated:
            self._follow_basis(state, gradient)
            gradient, mean = state["left"].T @ torch.stack([gradient, mean]) @ state["right"]
            weights.mul_(1 - rate * decay)
        state["square"].lerp_(gradient.square(), 1 - MEMORY)
        step = mean / (state["square"] / (1 - MEMORY**count)).sqrt_().add_(1e-9)
        if rotated:
            step = state["left"] @ step @ state["right"].T
        weights.sub_(step, alpha=rate / (1 - MOMENTUM**count))

    @staticmethod
    def _follow_basis(state: dict[str, Any], gradient: Tensor) -> None:
        """Both covariances change slowly, so they are sampled every few steps and factorised rarely."""
        count = state["count"]
        for side, matrix in (("left", gradient), ("right", gradient.T)):
            if count == 1:
                state[f"{side}_covariance"] = matrix @ matrix.T
            elif count % 4 == 0:
                state[f"{side}_covariance"].addmm_(matrix, matrix.T, beta=0.9)
            if count in (1, 8, 20) or count % STEPS_PER_BASIS == 0:
                covariance = state[f"{side}_covariance"]
                floor = (
                    torch.eye(len(matrix), device=matrix.device) * 1e-6
                )  # eigh may not converge without it
                state[side] = torch.linalg.eigh(
                    covariance / (covariance.trace() + 1e-30) + floor
                ).eigenvectors
