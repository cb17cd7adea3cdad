import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from scipy.interpolate import CubicSpline

from latentda.core.errors import InputError
from latentda.simulation.campaign import simulate
from latentda.simulation.flows.cavity import solve_cavity
from latentda.simulation.settings import CavityFlow


def solve(lid_speed, nu, cells, duration, frames=1, device="cpu"):
    lid_speed, nu = np.broadcast_arrays(np.atleast_1d(lid_speed), nu)
    return solve_cavity(lid_speed, nu, cells, duration, frames, torch.device(device)).cpu().numpy()


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def coarsen(velocity, factor):
    cells = velocity.shape[-1] // factor
    return velocity.reshape(*velocity.shape[:-2], cells, factor, cells, factor).mean((-1, -3))


@pytest.mark.parametrize(
    ("reynolds", "cells", "duration", "tolerance"),
    [(100, 32, 15, 0.015), (400, 48, 30, 0.025), (1000, 64, 40, 0.04)],
)
def test_steady_centrelines_match_ghia(reference_data, reynolds, cells, duration, tolerance):
    u, v = solve(1.0, 1 / reynolds, cells, duration)[0, 0]
    nodes, middle = np.r_[0, (np.arange(cells) + 0.5) / cells, 1], slice(cells // 2 - 1, cells // 2 + 1)
    vertical = pd.read_csv(reference_data / "ghia" / "u_vertical_centreline.csv", index_col=0)
    horizontal = pd.read_csv(reference_data / "ghia" / "v_horizontal_centreline.csv", index_col=0)
    if reynolds == 400:
        horizontal = horizontal.drop(0.9063)  # a misprint in the paper
    found_u = CubicSpline(nodes, np.r_[0, u[:, middle].mean(1), 1])(vertical.index)
    found_v = CubicSpline(nodes, np.r_[0, v[middle].mean(0), 0])(horizontal.index)
    np.testing.assert_allclose(found_u, vertical[f"u_re{reynolds}"], atol=tolerance)
    np.testing.assert_allclose(found_v, horizontal[f"v_re{reynolds}"], atol=tolerance)


def test_start_up_matches_icofoam(reference_data):
    expected = np.load(reference_data / "openfoam_cases" / "expected.npz")
    cases = pd.read_csv(reference_data / "openfoam_cases" / "parameters.csv", index_col=0).loc[
        expected["case"]
    ]
    found = solve(cases["lid_speed"].to_numpy(), cases["nu"].to_numpy(), 16, 2.0, frames=4)
    # On 16 × 16 cells the two schemes' own errors are of this size.
    for ours, theirs in zip(found, np.moveaxis(expected["U"][..., :2], -1, 2), strict=True):
        assert relative_error(ours, theirs) < 0.08


def test_velocity_has_no_divergence():
    u, v = solve(1.3, 0.004, 20, 2.0)[0, 0]
    across, up = np.diff(u[1:] + u[:-1], axis=1), np.diff(v[:, 1:] + v[:, :-1], axis=0)
    assert np.abs(across).max() > 0.1
    assert np.abs(across + up).max() < 1e-6


def test_convergence_is_second_order_away_from_the_lid():
    coarse, medium, fine = (
        coarsen(solve(1.0, 0.01, cells, 0.5), cells // 16)[..., :12, :] for cells in (16, 32, 64)
    )
    assert np.log2(np.linalg.norm(coarse - medium) / np.linalg.norm(medium - fine)) == pytest.approx(
        2, abs=0.3
    )


def test_flows_of_equal_reynolds_number_are_similar():
    slow, fast = solve(0.5, 0.002, 16, 3.0, frames=3), solve(1.5, 0.006, 16, 1.0, frames=3)
    np.testing.assert_allclose(3 * slow, fast, atol=1e-6)


def test_a_case_is_stable_and_does_not_depend_on_its_batch():
    random = np.random.default_rng(0)
    lid_speed, nu = random.uniform(0.1, 3, 8), 10 ** random.uniform(-3, -0.5, 8)
    together = solve(lid_speed, nu, 12, 2.0, frames=2)
    for case in range(8):
        np.testing.assert_allclose(together[case], solve(lid_speed[case], nu[case], 12, 2.0, 2)[0], atol=1e-7)
        assert np.abs(together[case]).max() < lid_speed[case]


def test_no_tensor_is_left_on_the_cpu_or_read_back():
    assert solve_cavity(np.array([1.0, 2.0]), np.array([0.01, 0.02]), 8, 0.1, 2, torch.device("meta")).is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_agrees_with_cpu():
    case = ([0.5, 2.0], [0.01, 0.002], 32, 2.0, 4)
    np.testing.assert_allclose(solve(*case, device="cuda"), solve(*case), atol=1e-6)


def test_campaign_solves_each_case_with_viscosity_over_density(tmp_path):
    flow = CavityFlow({**CavityFlow().ranges, "viscosity": (0.01, 0.1)}, cells=8, frames=2, duration=1.0)
    simulate(flow, tmp_path / "cavity.nc", cases=3)
    data = xr.load_dataset(tmp_path / "cavity.nc")
    expected = solve(data.lid_speed.values, (data.viscosity / data.density).values, 8, 1.0, frames=2)
    np.testing.assert_allclose(np.stack([data.u, data.v], 2), expected, atol=1e-6)
    assert data.time.values.tolist() == [0.5, 1.0]
    assert (data.u.isel(y=-1).mean("x") > 0).all()


@pytest.mark.parametrize(
    ("flow", "message"),
    [
        (CavityFlow({"lid_sped": (1, 2), "density": (1, 2)}), "Did you mean 'lid_speed'"),
        (CavityFlow({"lid_speed": (1, 2)}), "has no density"),
        (CavityFlow({"lid_speed": (1, 2), "density": (-2, -1)}), "above 0"),
        (CavityFlow(viscosity=1e4), "time steps"),
        (CavityFlow(frames=0), "flow.frames"),
        ("cavty", "Did you mean 'cavity'"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, flow, message):
    with pytest.raises(InputError, match=message):
        simulate(flow, tmp_path / "cavity.nc")
    assert not list(tmp_path.iterdir())
