"""Markov chain Monte Carlo by emcee, for posteriors that are far from Gaussian."""

import numpy as np
import torch
from torch import Tensor

from latentda.inference.laplace import SAMPLES, laplace_samples
from latentda.inference.problem import Problem, Solution
from latentda.inference.settings import MCMC

STEPS_PER_CHECK = 250
AUTOCORRELATION_TIMES = 30
KEPT = 4 * SAMPLES


def mcmc(problem: Problem, start: Tensor, settings: MCMC, generator: torch.Generator) -> Solution:
    """Walkers start from the Gaussian approximation around `start`."""
    walkers = min(max(settings.walkers, 4 * start.shape[1]), SAMPLES)
    first = laplace_samples(problem, start, *problem.linearise(start)[1:])
    first = first[:, torch.randperm(SAMPLES, generator=generator)[:walkers]]
    # Resampling repeats some points, and emcee needs them distinct.
    first = first.lerp(first.roll(1, 1), torch.rand(walkers, 1, generator=generator).to(first) * 0.1)
    seed = int(torch.randint(2**31, (), generator=generator))
    return Solution.join(
        [_sample(problem[row : row + 1], first[row], settings, seed) for row in range(len(problem))]
    )


def _sample(problem: Problem, first: Tensor, settings: MCMC, seed: int) -> Solution:
    import emcee  # it imports SciPy, which no other method needs

    def log_density(points: np.ndarray) -> np.ndarray:
        controls = torch.from_numpy(points).to(first)
        inside = problem.background.clip(controls)
        cost = problem.cost(inside[None])[0]
        return torch.where((inside == controls).all(-1), -cost / 2, -torch.inf).cpu().numpy()

    moves = [(emcee.moves.DEMove(sigma=0.1), 0.8), (emcee.moves.StretchMove(), 0.2)]
    sampler = emcee.EnsembleSampler(*first.shape, log_density, moves=moves, vectorize=True)
    state = emcee.State(first.cpu().numpy(), random_state=np.random.RandomState(seed).get_state())
    converged = False
    while not converged and sampler.iteration < settings.iterations:
        steps = min(STEPS_PER_CHECK, settings.iterations - sampler.iteration)
        state = sampler.run_mcmc(state, steps, skip_initial_state_check=True)
        chain = sampler.get_chain(discard=sampler.iteration // 4)
        converged = bool(
            len(chain) > AUTOCORRELATION_TIMES * emcee.autocorr.integrated_time(chain, tol=0).max()
        )
    flat = chain.reshape(-1, chain.shape[-1])
    samples = torch.from_numpy(flat[np.linspace(0, len(flat) - 1, KEPT).astype(int)]).to(first)[None]
    costs = -2 * sampler.get_log_prob().mean(1)[np.linspace(0, sampler.iteration - 1, 100).astype(int)]
    done = torch.tensor([converged], device=first.device)
    return Solution(samples.median(1).values, done, torch.from_numpy(costs).to(first)[None], samples)
