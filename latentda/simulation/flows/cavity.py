"""The lid-driven cavity, started from rest and solved for many cases at once.

Central differences of the conservative momentum equations on a staggered grid, second order in space.
The state is the stream function at the cell corners, so the velocity has no divergence by construction
and taking the curl removes the pressure. Time advances by third-order Runge-Kutta.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from latentda.core.device import resolve_device
from latentda.core.domain import Grid
from latentda.core.errors import InputError
from latentda.simulation.design import Design
from latentda.simulation.settings import CavityFlow
from latentda.simulation.simulator import (
    VELOCITY_UNITS,
    Point,
    Run,
    Simulator,
    cell_centres,
    frame_times,
    require_positive,
)

MAX_STEPS = 10**6


class Cavity(Simulator):
    def __init__(self, flow: CavityFlow, design: Design, device: str) -> None:
        design = {"viscosity": np.array([flow.viscosity]), **design}
        require_positive(design, ("lid_speed", "density", "viscosity"))
        if flow.cells < 4:
            raise InputError(f"flow.cells is {flow.cells}. Use at least 4.")
        self.flow, self.device = flow, resolve_device(device)
        self.times = frame_times(flow.duration, flow.frames)
        nu = design["viscosity"] / design["density"]
        if (steps := _stable_steps(design["lid_speed"], nu, flow.cells, flow.duration).max()) > MAX_STEPS:
            raise InputError(
                f"A cavity case would need {steps:,} time steps, and the limit is {MAX_STEPS:,}. "
                "Lower flow.duration, flow.cells, the lid speed or viscosity / density."
            )
        # A CPU is fastest while a batch fits its cache; a GPU wants all the work at once.
        self.batch_size = max(1, (2**15 if self.device.type == "cpu" else 2**21) // (flow.cells + 1) ** 2)

    def run(self, points: Sequence[Point], folder: Path) -> list[Run]:
        flow = self.flow
        lid_speed = np.array([point["lid_speed"] for point in points])
        nu = np.array([point.get("viscosity", flow.viscosity) / point["density"] for point in points])
        velocity = solve_cavity(lid_speed, nu, flow.cells, flow.duration, flow.frames, self.device)
        grid = Grid((cell_centres(0, 1, flow.cells),) * 2)
        return [
            Run(grid, ("u", "v"), self.times, case, VELOCITY_UNITS)
            for case in velocity.flatten(3).cpu().numpy()
        ]


@torch.inference_mode()
def solve_cavity(
    lid_speed: np.ndarray, nu: np.ndarray, cells: int, duration: float, frames: int, device: torch.device
) -> Tensor:
    """The velocity at the cell centres of the unit square, as (case, frame, component, y, x).

    Each case takes its own time step, so that its result does not depend on the rest of the batch.
    """
    steps = _stable_steps(lid_speed, nu, cells, duration / frames)
    order = np.argsort(-steps)  # the cases that still have steps to take are then always the first ones
    columns = np.stack([lid_speed, nu, duration / frames / steps])[:, order, None, None]
    lid, viscosity, step = torch.as_tensor(columns, dtype=torch.float64, device=device)
    modes, gains = _sine_modes(cells, device)

    def advance(psi: Tensor) -> Tensor:
        count = len(psi)
        rate = _vorticity_rate(psi, lid[:count], viscosity[:count])
        return psi.addcmul(step[:count], modes @ (modes @ rate @ modes * gains) @ modes)

    psi = lid.new_zeros(len(order), cells - 1, cells - 1)
    velocity = lid.new_empty(len(order), frames, 2, cells, cells, dtype=torch.float32)
    for frame in range(frames):
        for taken in range(steps.max()):
            active = psi[: (steps > taken).sum()]
            active.lerp_(advance(active.lerp(advance(advance(active)), 1 / 4)), 2 / 3)
        u, v = _face_velocities(psi)
        velocity[:, frame] = torch.stack([u[:, :, 1:] + u[:, :, :-1], v[:, 1:] + v[:, :-1]], 1) / 2
    return velocity[torch.as_tensor(np.argsort(order), device=device)]


def _stable_steps(lid_speed: np.ndarray, nu: np.ndarray, cells: int, period: float) -> np.ndarray:
    """The scheme is stable for advection rates up to √3 a step, and for diffusion rates up to 2.5."""
    return np.ceil(period * np.hypot(lid_speed * cells / 1.2, 8 * nu * cells**2 / 2.2)).astype(int)


def _sine_modes(cells: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The symmetric, orthogonal basis that diagonalises -∇² between walls, and its inverse eigenvalues."""
    wave = torch.arange(1, cells, dtype=torch.float64, device=device)
    eigenvalues = (2 * cells * torch.sin(torch.pi * wave / (2 * cells))) ** 2
    modes = (2 / cells) ** 0.5 * torch.sin(torch.pi * wave[:, None] * wave / cells)
    return modes, 1 / (eigenvalues[:, None] + eigenvalues)


def _face_velocities(psi: Tensor) -> tuple[Tensor, Tensor]:
    """From the inner corners (case, n - 1, n - 1), u as (case, n, n + 1) and v as (case, n + 1, n)."""
    psi = pad(psi * (psi.shape[-1] + 1), (1, 1, 1, 1))
    return psi[:, 1:] - psi[:, :-1], psi[:, :, :-1] - psi[:, :, 1:]


def _vorticity_rate(psi: Tensor, lid: Tensor, nu: Tensor) -> Tensor:
    """The curl of the momentum equations at the inner corners."""
    cells = psi.shape[-1] + 1
    u, v = _face_velocities(psi)
    normal = ((u[:, :, 1:] + u[:, :, :-1]).square() - (v[:, 1:] + v[:, :-1]).square()) / 4
    # Mirrored cells beyond the walls make the fluid stick to them.
    u = torch.cat([-u[:, :1], u, 2 * lid - u[:, -1:]], 1)
    v = torch.cat([-v[:, :, :1], v, -v[:, :, -1:]], 2)
    shear = (u[:, 1:] + u[:, :-1]) * (v[:, :, 1:] + v[:, :, :-1]) / 4
    viscous = nu * cells * (v.diff(dim=2) - u.diff(dim=1))
    along_x = (viscous - shear)[:, 1:-1].diff(n=2, dim=2)
    along_y = (viscous + shear)[:, :, 1:-1].diff(n=2, dim=1)
    return cells**2 * (along_x + along_y + normal.diff(dim=1).diff(dim=2))
