"""Posing groups of cases as a task: each case a problem of its own, or all of them one joint problem."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from latentda.core.errors import InputError
from latentda.core.parameters import Parameter
from latentda.inference.background import Background
from latentda.inference.errors.readings import Measured
from latentda.inference.errors.systematic.geometry import Geometry
from latentda.inference.experiments import Experiments, Wiring
from latentda.inference.task import Instruments, Task
from latentda.observing.correlations import MOST_UNBINNED
from latentda.observing.forward import Forward
from latentda.observing.groups import Group
from latentda.observing.sites import unique_rows
from latentda.workflows.request import Request

MOST_UNKNOWNS = 400
"""In one joint problem, whose curvature and samples are dense over all of them."""


@dataclass(frozen=True, eq=False)
class Cases:
    """What the user gave of each case, besides its readings."""

    labels: tuple[str, ...]
    known: Tensor  # (case, parameter): in unit coordinates, and ignored at the controls
    centres: Mapping[str, np.ndarray]
    """(case,) for each control whose default prior is moved."""


class View(NamedTuple):
    """The model as one group's sensors see it."""

    forward: Forward
    geometry: Geometry | None


@dataclass(frozen=True, eq=False)
class Posed:
    """A task, and what ties its problems, terms and unknowns to the user's cases and names."""

    task: Task
    groups: Sequence[Group]
    forwards: Sequence[Forward]
    cases: np.ndarray  # (problem, experiment): an index into the user's
    wiring: Tensor  # (experiment, control): an index into the unknowns
    unknowns: tuple[Parameter, ...]
    default_prior: Background
    """Without the user's own priors."""


def pose(request: Request, groups: Sequence[Group], views: Sequence[View], given: Cases) -> Posed:
    """With `request.common`, the cases of all `groups` are one problem. Without, give one group."""
    forwards = [view.forward for view in views]
    members = np.concatenate([group.cases for group in groups])
    cases = members[None] if request.common else members[:, None]
    (problems, count), device = cases.shape, request.device
    wiring, unknowns = _wire(request, [given.labels[case] for case in cases[0]])
    selection = torch.eye(given.known.shape[1], dtype=torch.float64, device=device)[request.indices]
    counts = [len(group.cases) // problems for group in groups]
    experiments = [
        Experiments(
            forward,
            Wiring(own, len(unknowns), selection),
            given.known[group.cases].to(device) * (1 - selection.sum(0)),
            len(group.sites),
        )
        for group, forward, own in zip(groups, forwards, wiring.split(counts), strict=True)
    ]
    prior, default = (request.background(with_priors) for with_priors in (True, False))
    if count > 1:
        prior, default = prior.joint(wiring), default.joint(wiring)
    prior = prior[torch.zeros(problems, dtype=torch.long, device=device)]
    for control, columns in zip(request.controls, wiring.T, strict=True):
        if control.name in given.centres:
            prior.mean[:, columns] = control.to_unit(torch.tensor(given.centres[control.name][cases])).to(
                device
            )
    measured = _measured(groups, counts, device)
    instruments = _instruments(request, groups, views, counts)
    task = Task(*measured.at_first(), measured, prior, experiments, instruments, request.corrected)
    return Posed(task, groups, forwards, cases, wiring, unknowns, default)


def _wire(request: Request, labels: Sequence[str]) -> tuple[Tensor, tuple[Parameter, ...]]:
    """The first experiment's controls are the first unknowns. Each further one adds its own."""
    controls = request.controls
    own = [index for index, control in enumerate(controls) if control.name not in request.common]
    count = len(controls) + len(own) * (len(labels) - 1)
    if len(labels) > 1 and count > MOST_UNKNOWNS:
        raise InputError(
            f"Fitting {len(labels):,} cases together has {count:,} unknowns, and the limit is "
            f"{MOST_UNKNOWNS}. Make more parameters common or known, or fit fewer cases."
        )
    wiring = torch.arange(len(controls)).repeat(len(labels), 1)
    wiring[1:, own] = torch.arange(len(controls), count).view(len(labels) - 1, len(own))
    unknowns = dict(enumerate(controls))
    for label, row in zip(labels, wiring.tolist(), strict=True) if len(labels) > 1 else ():
        unknowns |= {row[n]: replace(controls[n], name=f"{controls[n].name} of case {label}") for n in own}
    return wiring.to(request.device), tuple(unknowns[index] for index in range(count))


def _measured(groups: Sequence[Group], counts: Sequence[int], device: torch.device) -> Measured:
    def by_problem(name: str) -> Tensor:
        tables = [
            getattr(group.table, name).reshape(-1, count * len(group.sites))
            for group, count in zip(groups, counts, strict=True)
        ]
        return torch.as_tensor(np.hstack(tables), device=device)

    members = {
        name: by_problem(name) for name in ("values", "stated", "unstated", "relative", "below", "limit")
    }
    averaged = np.concatenate(
        [np.tile(group.table.averaged, count) for group, count in zip(groups, counts, strict=True)]
    )
    law = groups[0].law
    is_fixed = law.distribution == "normal" and not (members["relative"].any() or members["below"].any())
    return Measured(
        **members,
        averaged=torch.as_tensor(averaged, dtype=torch.float64, device=device),
        distribution=law.distribution,
        trials=law.trials or np.inf,
        is_fixed=is_fixed,
    )


def output_spread(request: Request, group: Group) -> np.ndarray:
    """(output,). The user's own operator has a scale of its own, which only the values can tell."""
    return (
        np.array([np.abs(group.table.values).max() or 1.0])
        if group.sites.derived
        else request.model.layout.spread
    )


def _instruments(
    request: Request, groups: Sequence[Group], views: Sequence[View], counts: Sequence[int]
) -> Instruments:
    def tensor(array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=request.device)

    each = [group.sites for group, count in zip(groups, counts, strict=True) for _ in range(count)]
    experiment = np.arange(len(each)).repeat([len(sites) for sites in each])
    outputs, sensors = (
        np.concatenate([getattr(sites, name) for sites in each]) for name in ("outputs", "sensors")
    )
    geometries = [view.geometry for view in views if view.geometry is not None]
    if groups[0].tolerances and len(geometries) < len(views):
        raise InputError(
            f"observations.tolerance needs cost=corrected, and at most {MOST_UNBINNED:,} measured outputs."
        )
    return Instruments(
        geometries=geometries if len(geometries) == len(views) else [],
        tolerances={name: tensor(sizes) for name, sizes in groups[0].tolerances.items()},
        outputs=tensor(outputs),
        sensors=tensor(unique_rows(np.c_[experiment, sensors])[1]),
        channels=tensor(unique_rows(np.c_[experiment, sensors, outputs])[1]),
        spread=tensor(output_spread(request, groups[0])),
        time_ranks=[tensor(np.unique(group.sites.times, return_inverse=True)[1]) for group in groups],
        correlations=[None if group.correlation is None else tensor(group.correlation) for group in groups],
    )
