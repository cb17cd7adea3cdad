import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from latentda.inference.errors.covariance import error_covariance


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(2, 12), st.integers(0, 15), st.booleans())
def test_structured_covariance_equals_its_dense_twin(seed, size, rank, correlated):
    generator = torch.Generator().manual_seed(seed)
    noise, independent = torch.rand(2, 3, size, generator=generator, dtype=torch.float64) + 0.01
    samples = torch.randn(3, rank, size, generator=generator, dtype=torch.float64)
    residual = torch.randn(3, 4, size, generator=generator, dtype=torch.float64)
    lags = torch.arange(size, dtype=torch.float64)
    correlation = 0.7 ** (lags[:, None] - lags).abs() if correlated else torch.eye(size).double()
    dense = noise.sqrt()[:, :, None] * correlation * noise.sqrt()[:, None] + independent.diag_embed()
    dense = dense + samples.mT @ samples
    noise[0, 0] = torch.inf

    covariance = error_covariance(noise, independent, samples, correlation if correlated else None)

    for problem, kept in enumerate([slice(1, None), slice(None), slice(None)]):
        matrix, r, whitened = (
            dense[problem, kept, kept],
            residual[problem, :, kept],
            covariance.whiten(residual.clone())[problem],
        )
        torch.testing.assert_close(whitened @ whitened.T, r @ torch.linalg.solve(matrix, r.T))
