"""A rough and instant regression on the parameters, for questions that come before any training."""

import numpy as np

MOST_RUNS = 256
"""More would cost cubic time and change no answer that is asked of this."""
LENGTHS = (0.5, 1.0, 2.0, 4.0)
"""Of the kernels tried, as multiples of the typical distance between two runs."""
RIDGES = (1e-10, 1e-7, 1e-4, 1e-2, 1.0)


def leave_one_out(points: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each of `values` (run, column) as the other runs predict it from the `points` (run, parameter).

    Kernel ridge regression, with each column's length and ridge chosen by its leave-one-out error, which has
    a closed form (Rasmussen and Williams, Gaussian Processes for Machine Learning, eq. 5.12).
    Give at most `MOST_RUNS` runs.
    """
    standard = (points - points.mean(0)) / np.maximum(points.std(0), 1e-300)
    squared = np.square(standard[:, None] - standard).sum(-1) / (2 * points.shape[1])
    centred = values - values.mean(0)
    best = np.full(values.shape, np.inf)
    for length in LENGTHS:
        eigenvalues, vectors = np.linalg.eigh(np.exp(-0.5 * squared / length**2) + 1)
        for ridge in RIDGES:
            inverse = vectors / (eigenvalues.clip(0) + ridge) @ vectors.T
            errors = inverse @ centred / inverse.diagonal()[:, None]
            better = np.square(errors).sum(0) < np.square(best).sum(0)
            best[:, better] = errors[:, better]
    return values - best
