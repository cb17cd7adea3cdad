import numpy as np
import pytest
import xarray as xr

from latentda.core.errors import InputError
from latentda.simulation.campaign import simulate
from latentda.simulation.flows.dam import X, Y, sample_on_grid
from latentda.simulation.settings import DamFlow


def test_a_uniform_field_stays_uniform_and_the_barrier_holds_zeros():
    (grid,) = sample_on_grid(np.ones((1, 64 * 56 - 3 * 20)), 0.12)
    barrier = (Y[:, None] < 0.12) & (X > 0.5) & (X < 0.55)
    far_from_walls = (Y[:, None] > 0.01) & ((Y[:, None] > 0.13) | (np.abs(X - 0.525) > 0.05))
    assert barrier.sum() == 2 * 19
    assert (grid[barrier] == 0).all()
    np.testing.assert_allclose(grid[far_from_walls], 1)


def test_first_case_matches_the_reference_data(openfoam, reference_data, tmp_path):
    simulate(DamFlow(frames=2, duration=0.25), tmp_path / "dam.nc", cases=1)
    with xr.open_dataset(reference_data / "dam.nc") as reference:
        expected = reference.isel(case=[0], time=[0, 1])
        # The reference is stored in steps of 0.002 m/s.
        xr.testing.assert_allclose(xr.load_dataset(tmp_path / "dam.nc"), expected, rtol=0, atol=0.0011)


def test_without_openfoam_the_message_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="conda-forge openfoam=2412"):
        simulate("dam", tmp_path / "dam.nc")
