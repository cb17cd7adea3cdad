"""Fitting POD-GPR with GPyTorch, in double precision and with exact solves.

The kernel is a product of one over parameters and one over time, so on a complete block of runs × frames its
matrix is a Kronecker product. Runs of different lengths make several blocks, which are taken as independent.
"""

import gpytorch
import numpy as np
import torch
from linear_operator.operators import (
    ConstantDiagLinearOperator,
    DenseLinearOperator,
    KroneckerProductLinearOperator,
    LinearOperator,
)
from torch import Tensor

from latentda.core.errors import InputError
from latentda.core.layout import OutputLayout
from latentda.emulation.store import RunStore
from latentda.surrogates.pod_gpr import PodGprSurrogate
from latentda.surrogates.surrogate import unit_times
from latentda.training.basis import learn_readout
from latentda.training.settings import PodGpr

MOST_RUNS = MOST_FRAMES = 2000
MOST_WEIGHTS = 2**26
"""Runs × frames × modes."""
LIKELIHOOD_RUNS, LIKELIHOOD_FRAMES = 256, 64
"""The hyperparameters are learnt from at most this much; the posterior mean uses everything."""


class SeparableProcess(gpytorch.Module):
    """The prior that one band of standardised modes shares. Values are (run, frame, mode)."""

    def __init__(self, parameters: int) -> None:
        super().__init__()

        def within(low: float, high: float, start: float) -> gpytorch.constraints.Interval:
            return gpytorch.constraints.Interval(low, high, initial_value=start)

        self.over_parameters = gpytorch.kernels.ScaleKernel(
            gpytorch.kernels.MaternKernel(
                2.5, ard_num_dims=parameters, lengthscale_constraint=within(0.02, 100, 0.7)
            ),
            outputscale_constraint=within(1e-3, 1e4, 1),
        )
        self.over_time = gpytorch.kernels.MaternKernel(2.5, lengthscale_constraint=within(1e-3, 10, 0.15))
        self.likelihood = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=within(1e-7, 2, 0.01))
        self.double()

    def covariance(self, runs: Tensor, times: Tensor) -> LinearOperator:
        factors = self.over_parameters(runs), self.over_time(times[:, None])
        signal = KroneckerProductLinearOperator(*(DenseLinearOperator(each.to_dense()) for each in factors))
        return signal + ConstantDiagLinearOperator(self.likelihood.noise, signal.shape[0])

    def deviance(self, runs: Tensor, times: Tensor, values: Tensor) -> Tensor:
        """-2 log marginal likelihood per value, without its constant."""
        with _eigendecompositions():
            quadratic, log_determinant = self.covariance(runs, times).inv_quad_logdet(
                values.flatten(0, 1), logdet=True
            )
        return (quadratic + values.shape[-1] * log_determinant) / values.numel()

    def learn(self, runs: Tensor, times: Tensor, values: Tensor, iterations: int) -> None:
        optimizer = torch.optim.LBFGS(
            self.parameters(), max_iter=iterations, tolerance_change=1e-4, line_search_fn="strong_wolfe"
        )

        def closure() -> Tensor:
            optimizer.zero_grad()
            deviance = self.deviance(runs, times, values)
            deviance.backward()
            return deviance.detach()

        optimizer.step(closure)

    @torch.no_grad()
    def weights(self, runs: Tensor, times: Tensor, values: Tensor) -> Tensor:
        """(frame, run, mode): times the parameters' Matérn correlation, they give the posterior mean."""
        with _eigendecompositions():
            solved = self.covariance(runs, times).solve(values.flatten(0, 1)).view(values.shape)
        over_time = self.over_time(times[:, None]).to_dense() * self.over_parameters.outputscale
        return torch.einsum("ts,rsm->trm", over_time, solved)


def _eigendecompositions() -> gpytorch.settings.max_cholesky_size:
    """A Kronecker product plus noise is solved exactly from its factors, and never by conjugate gradients.

    Below 800 points GPyTorch would instead form the whole matrix, which is as exact but far slower.
    """
    return gpytorch.settings.max_cholesky_size(0)


def check_size(recipe: PodGpr, runs: int, frames: int, source: str) -> None:
    if runs > MOST_RUNS or frames > MOST_FRAMES or runs * frames * recipe.modes > MOST_WEIGHTS:
        raise InputError(
            f"{source} has {runs:,} runs of up to {frames:,} frames, but POD-GPR is limited to "
            f"{MOST_RUNS:,} runs, {MOST_FRAMES:,} frames and {MOST_WEIGHTS:,} runs × frames × modes. "
            "Use surrogate=oacae, or less data."
        )


def train_pod_gpr(
    recipe: PodGpr,
    store: RunStore,
    parameters: Tensor,
    layout: OutputLayout,
    runs: np.ndarray,
    device: torch.device,
    seed: int,
) -> PodGprSurrogate:
    """Fit to the `runs` of the store, whose unit `parameters` are (run, parameter)."""
    readout = learn_readout(store, runs, layout, recipe.modes, seed)
    coefficients = torch.stack([readout.encode(store.read(run)) for run in runs])
    count, frames, modes = coefficients.shape
    surrogate = PodGprSurrogate(parameters.shape[1], count, frames, modes, len(readout.mean))
    surrogate.runs = parameters[runs]
    present = store.present[runs].to(device)
    regress(surrogate.to(device), coefficients.to(device, torch.float64), present, recipe.iterations, seed)
    surrogate.cpu().readout = readout
    return surrogate.eval()


def regress(
    surrogate: PodGprSurrogate, coefficients: Tensor, present: Tensor, iterations: int, seed: int
) -> list[SeparableProcess]:
    """Fill in the surrogate from `coefficients` (run, frame, mode), where `present` (run, frame)."""
    count, mask = present.shape[1], present[..., None]
    times = unit_times(torch.arange(count, device=present.device), count)
    offset = (coefficients * mask).sum(0) / mask.sum(0).clamp_min(1)
    centred = (coefficients - offset) * mask
    scale = (centred.square().sum((0, 1)) / present.sum()).sqrt().clamp_min(1e-30)
    bands = (centred / scale).split(surrogate.bands, -1)

    processes = [SeparableProcess(surrogate.runs.shape[1]).to(present.device) for _ in bands]
    runs, frames = _sample_block(present, seed)
    for process, values in zip(processes, bands, strict=True):
        process.learn(surrogate.runs[runs], times[frames], values[runs[:, None], frames], iterations)

    weights = torch.zeros_like(surrogate.weights)
    coverages, block = present.T.unique(dim=0, return_inverse=True)
    for index in coverages.any(1).nonzero()[:, 0]:
        runs, frames = coverages[index].nonzero()[:, 0], (block == index).nonzero()[:, 0]
        parts = [
            process.weights(surrogate.runs[runs], times[frames], values[runs[:, None], frames])
            for process, values in zip(processes, bands, strict=True)
        ]
        weights[frames[:, None], runs] = torch.cat(parts, -1) * scale

    # A frame that only held-out runs reach repeats the nearest that a training run does.
    reached = present.any(0).nonzero()[:, 0]
    nearest = reached[(times[:, None] - times[reached]).abs().argmin(1)]
    surrogate.weights, surrogate.offset = weights[nearest], offset[nearest]
    surrogate.lengthscales = torch.cat(
        [p.over_parameters.base_kernel.lengthscale.detach() for p in processes]
    )
    return processes


def _sample_block(present: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """Runs and frames that make a complete block: the frames of a run, and all runs that have them."""
    spans = present.unique(dim=0)
    covering = spans.float() @ (~present).float().T == 0  # (span, run)
    # Runs count for more than frames, since it is between runs that the process interpolates.
    best = (covering.sum(1).square() * spans.sum(1).clamp_max(LIKELIHOOD_FRAMES)).argmax()
    runs, frames = covering[best].nonzero()[:, 0], spans[best].nonzero()[:, 0]
    order = torch.randperm(len(runs), generator=torch.Generator().manual_seed(seed))
    return runs[order[:LIKELIHOOD_RUNS].to(runs.device)], frames[:: -(-len(frames) // LIKELIHOOD_FRAMES)]
