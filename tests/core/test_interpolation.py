import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import latentda as lda
from latentda.core.layout import lagrange_weights

quickly = settings(max_examples=25, derandomize=True, deadline=None)


@quickly
@given(st.integers(0, 10**6), st.integers(1, 3), st.booleans())
def test_a_linear_field_is_interpolated_exactly(seed, dimensions, as_mesh):
    random = np.random.default_rng(seed)
    grid = lda.Grid(
        tuple(np.cumsum(random.uniform(0.1, 2, random.integers(3, 6))) for _ in range(dimensions))
    )
    domain = lda.Mesh(random.permutation(grid.points)) if as_mesh else grid
    slope = random.normal(size=dimensions)
    positions = np.r_[
        random.uniform(grid.points.min(0), grid.points.max(0), (20, dimensions)), grid.points[:3]
    ]

    indices, weights, inside = domain.stencil(positions)

    assert inside.all()
    np.testing.assert_allclose(
        ((domain.points @ slope)[indices] * weights).sum(-1), positions @ slope, atol=1e-9
    )
    assert not domain.stencil(grid.points[-1:] + 1.1).inside.any()


def test_a_hole_in_a_mesh_is_outside():
    mesh = lda.Mesh(np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]]), np.array([[0, 1, 2]]))
    assert mesh.stencil(np.array([[0.8, 0.2], [0.2, 0.8]])).inside.tolist() == [True, False]


@quickly
@given(st.integers(0, 10**6), st.integers(1, 8))
def test_time_interpolation_is_exact_for_cubics(seed, count):
    random = np.random.default_rng(seed)
    knots = np.cumsum(random.uniform(0.1, 1, count))
    polynomial = np.polynomial.Polynomial(random.normal(size=min(count, 4)))
    times = np.r_[random.uniform(knots[0], knots[-1], 10), knots]
    indices, weights = lagrange_weights(knots, times)
    assert (polynomial(knots)[indices] * weights).sum(-1) == pytest.approx(
        polynomial(times), abs=1e-2, rel=1e-3
    )
    assert (np.count_nonzero(weights[10:], axis=1) == 1).all()
