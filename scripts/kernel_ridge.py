"""The direct baseline: kernel ridge regression from observations and known parameters to the controls."""

import itertools

import numpy as np

NOISY_COPIES = 4


def kernel_ridge(
    clean: np.ndarray,
    known: np.ndarray,
    controls: np.ndarray,
    noise_std: float,
    observed: np.ndarray,
    observed_known: np.ndarray,
) -> np.ndarray:
    """Fit to the training runs' `clean` values (run, value), and estimate the controls of `observed`.

    It trains on noisy copies. For each control, the scaling of the values, the weight of the known
    parameters, the bandwidth and the ridge are chosen by leaving each run, with all its copies, out in turn.
    """
    random, runs = np.random.default_rng(0), len(clean)
    noisy = clean.repeat(NOISY_COPIES, 0)
    noisy = noisy + noise_std * random.standard_normal(noisy.shape)
    targets = (controls - controls.mean(0)).repeat(NOISY_COPIES, 0)
    values = np.r_[noisy, observed]
    given = _distances(np.r_[known.repeat(NOISY_COPIES, 0), observed_known] / known.std(0))
    scalings = _distances(values), _distances(values / noisy.std(0).clip(1e-12))

    size, lowest = len(noisy), np.full(controls.shape[1], np.inf)
    estimates = np.empty((len(observed), controls.shape[1]))
    weights = (0, 0.1, 1) if known.shape[1] else (0,)
    for distances, weight, bandwidth in itertools.product(scalings, weights, (0.5, 2, 8, 32, 128)):
        kernel = np.exp(-(distances + weight * given) / bandwidth)
        eigenvalues, vectors = np.linalg.eigh(kernel[:size, :size])
        blocks = vectors.reshape(runs, NOISY_COPIES, size)
        for ridge in np.logspace(-9, 0, 10):
            inverse = 1 / (eigenvalues.clip(0) + ridge)
            alpha = vectors @ (inverse[:, None] * (vectors.T @ targets))
            left_out = np.linalg.solve(blocks * inverse @ blocks.mT, alpha.reshape(runs, NOISY_COPIES, -1))
            error = np.abs(left_out).mean((0, 1))
            estimates[:, error < lowest] = (kernel[size:, :size] @ alpha)[:, error < lowest]
            lowest = np.minimum(lowest, error)
    return (estimates + controls.mean(0)).clip(controls.min(0), controls.max(0))


def _distances(rows: np.ndarray) -> np.ndarray:
    """Squared, and scaled to a mean of one."""
    gram = (rows - rows.mean(0)) @ (rows - rows.mean(0)).T
    squared = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
    return squared / (squared.mean() or 1)
