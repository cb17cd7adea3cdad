"""What forecasts keep of a case's readings: where they were taken, how they fitted, and their errors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from latentda.observing.sites import Sites

_SITES = "times", "positions", "outputs", "sensors"
_BY_VALUE = "residual", "variance", "noise_std", "level"


@dataclass(frozen=True, eq=False)
class Trace:
    """In the bins that systematic errors were learnt from, without gaps and outliers."""

    sites: Sites
    residual: np.ndarray  # (value,): reading − fit
    variance: np.ndarray  # of what is independent between readings
    noise_std: np.ndarray  # this and the next are the weights of the kinds of error
    level: np.ndarray
    sizes: Mapping[str, np.ndarray]
    """The variance of each kind of systematic error, by name: (1,) if found, and (output,) if declared."""


def to_arrays(traces: Sequence[Trace | None]) -> dict[str, np.ndarray]:
    """Each case's values end to end."""
    kept = {case: trace for case, trace in enumerate(traces) if trace is not None}
    if not kept:
        return {}
    sites = Sites.joined([trace.sites for trace in kept.values()])
    arrays = {name: getattr(sites, name) for name in _SITES}
    arrays |= {name: np.concatenate([getattr(trace, name) for trace in kept.values()]) for name in _BY_VALUE}
    arrays["counts"] = np.array([0 if trace is None else len(trace.sites) for trace in traces])
    for name, example in {
        name: size for trace in kept.values() for name, size in trace.sizes.items()
    }.items():
        sizes = [0 * example if trace is None else trace.sizes.get(name, 0 * example) for trace in traces]
        arrays[f"size {name}"] = np.stack(sizes)
    return {f"trace {name}": array for name, array in arrays.items()}


def from_arrays(stored: Mapping[str, np.ndarray]) -> tuple[Trace | None, ...]:
    arrays = {
        name.removeprefix("trace "): array for name, array in stored.items() if name.startswith("trace ")
    }
    sizes = {name.removeprefix("size "): array for name, array in arrays.items() if name.startswith("size ")}
    counts, traces = arrays.get("counts", np.zeros(0, int)), []
    for case, (end, count) in enumerate(zip(counts.cumsum(), counts, strict=True)):
        own = {name: arrays[name][end - count : end] for name in (*_SITES, *_BY_VALUE)}
        sites = Sites(own.pop("times"), own.pop("positions"), own.pop("outputs"), own.pop("sensors"))
        present = {name: size[case] for name, size in sizes.items() if size[case].any()}
        traces.append(Trace(sites, **own, sizes=present) if count else None)
    return tuple(traces)
