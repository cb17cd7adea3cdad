"""The model folder: `model.json`, and the two files of tensors that it names.

Data files are named after their content and `model.json` is replaced last. So a folder holds a whole model
at every moment, even while it is overwritten, and other files in it are left alone.
"""

import hashlib
import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from latentda.core.domain import Grid, Mesh
from latentda.core.errors import InputError
from latentda.core.layout import OutputLayout
from latentda.core.parameters import Parameter, ParameterSpace
from latentda.core.priors import DesignPrior
from latentda.core.scales import Scales
from latentda.core.writing import atomic, refuse_to_replace
from latentda.emulation.held_out import HeldOut
from latentda.emulation.kernels import Kernels
from latentda.emulation.model import Model
from latentda.emulation.store import RunStore
from latentda.surrogates.latent import LatentSurrogate
from latentda.surrogates.pod_gpr import PodGprSurrogate
from latentda.surrogates.surrogate import Surrogate
from latentda.surrogates.trend import TrendSurrogate

FORMAT_VERSION = 2
MANIFEST = "model.json"
KINDS: dict[str, type[Surrogate]] = {
    "latent": LatentSurrogate,
    "pod_gpr": PodGprSurrogate,
    "trend": TrendSurrogate,
}
DATA_FILE = re.compile(r"tensors-[0-9a-f]{16}\.safetensors|runs-[0-9a-f]{16}\.npy")


def save(model: Model, folder: Path, overwrite: bool = False) -> None:
    held_out, kinds = model.held_out, {cls: kind for kind, cls in KINDS.items()}
    if held_out is None or type(model.surrogate) not in kinds:
        raise InputError(
            "A model that wraps your own function cannot be saved. Wrap it again when you need it."
        )
    if folder.is_file():
        raise InputError(f"{folder} is a file, but a model is a folder. Choose another name.")
    refuse_to_replace(folder / MANIFEST, overwrite)
    surrogates = list(dict.fromkeys([model.surrogate, *held_out.surrogates]))
    content = safetensors.torch.save(_tensors(model, held_out, surrogates))
    digest = _digest(content)
    manifest = {
        "format_version": FORMAT_VERSION,
        "digest": digest,
        "surrogates": [{"kind": kinds[type(each)], "config": each.config} for each in surrogates],
        "folds": [surrogates.index(each) for each in held_out.surrogates],
        "parameters": [asdict(parameter) for parameter in model.space.parameters],
        "fixed": dict(model.space.fixed),
        "fields": model.layout.fields,
        "series": model.layout.series,
        "numbers": model.layout.numbers,
        "number_frame": model.layout.number_frame,
        "log_time": model.layout.log_time,
        "units": dict(model.layout.units),
        "record": model.record,
    }
    tensors_file, runs_file = _data_files(folder, digest)
    with atomic(tensors_file) as scratch:
        scratch.write_bytes(content)
    with atomic(runs_file) as scratch:
        held_out.store.write(scratch)
    with atomic(folder / MANIFEST) as scratch:
        scratch.write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    for file in set(folder.iterdir()) - {tensors_file, runs_file}:
        if DATA_FILE.fullmatch(file.name):
            file.unlink()


def load(path: str | Path) -> Model:
    """Open a model folder, on the CPU."""
    folder = Path(path)
    if not (folder / MANIFEST).is_file():
        raise InputError(
            f"{folder} is not a model folder: it has no {MANIFEST}. Make one with `latentda train`."
        )
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} was written by a newer latentda (format {manifest['format_version']}; this one "
                f"reads up to {FORMAT_VERSION}). Upgrade latentda."
            )
        tensors_file, runs_file = _data_files(folder, manifest["digest"])
        content = tensors_file.read_bytes()
        if _digest(content) != manifest["digest"]:
            raise ValueError(f"{tensors_file.name} does not match its checksum")
        tensors = safetensors.torch.load(content)
        if manifest["format_version"] == 1:
            manifest, tensors = _from_format_1(manifest, tensors)
        return _model(manifest, tensors, runs_file.absolute())
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, EOFError) as error:
        raise InputError(
            f"The model folder {folder} is damaged ({error}). Copy it again, or retrain."
        ) from error


def digest_of(folder: str | Path) -> str:
    """Of a folder that loads. It changes when the model is retrained."""
    return json.loads(Path(folder, MANIFEST).read_text(encoding="utf-8"))["digest"]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _data_files(folder: Path, digest: str) -> tuple[Path, Path]:
    return folder / f"tensors-{digest}.safetensors", folder / f"runs-{digest}.npy"


def _tensors(model: Model, held_out: HeldOut, surrogates: list[Surrogate]) -> dict[str, Tensor]:
    layout, domain, store = model.layout, model.layout.domain, held_out.store
    groups: dict[str, dict[str, Any]] = {
        "model": {"coefficients": model.coefficients},
        "prior": vars(model.prior),
        "scales": {name: getattr(layout.scales, name) for name in Scales.__dataclass_fields__},
        "layout": {"times": layout.times, "spread": layout.spread, "solid": layout.solid},
        "held_out": {"parameters": held_out.parameters, "fold": held_out.fold},
        "store": {name: getattr(store, name) for name in ("centre", "step", "present", "checksums")},
        "kernels": vars(held_out.kernels),
        **{f"surrogate{index}": each.state_dict() for index, each in enumerate(surrogates)},
    }
    if isinstance(domain, Grid):
        groups["grid"] = dict(zip(domain.axes, domain.coordinates, strict=True))
    else:
        groups["mesh"] = {"points": domain.points, "cells": domain.cells}
    return {
        f"{group}/{name}": (value if isinstance(value, Tensor) else torch.tensor(value.copy()))
        .cpu()
        .contiguous()
        for group, members in groups.items()
        for name, value in members.items()
        if value is not None
    }


def _from_format_1(
    manifest: dict[str, Any], tensors: dict[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Format 1 held only fields, on linear scales, and kept the prior with the parameters' ranges."""
    manifest = manifest | {"series": [], "numbers": [], "number_frame": 0, "log_time": False}
    scales = {
        f"scales/{name}": member for name, member in vars(Scales.plain(len(manifest["fields"]))).items()
    }
    return manifest, scales | {re.sub("^space/", "prior/", name): each for name, each in tensors.items()}


def _model(manifest: dict[str, Any], tensors: dict[str, Tensor], runs_file: Path) -> Model:
    def group(name: str) -> dict[str, Any]:
        return {key.partition("/")[2]: value for key, value in tensors.items() if key.startswith(f"{name}/")}

    def arrays(name: str) -> dict[str, Any]:
        return {key: value.numpy() for key, value in sorted(group(name).items())}

    surrogates = []
    for index, entry in enumerate(manifest["surrogates"]):
        surrogate = KINDS[entry["kind"]](**entry["config"])
        surrogate.load_state_dict(group(f"surrogate{index}"), assign=True)
        surrogates.append(surrogate.eval().requires_grad_(False))
    store = RunStore(runs_file, **group("store"))
    folds = [surrogates[index] for index in manifest["folds"]]
    parameters = tuple(Parameter(**entry) for entry in manifest["parameters"])
    domain = Mesh(**arrays("mesh")) if group("mesh") else Grid(tuple(arrays("grid").values()))
    layout: dict[str, Any] = {"times": None} | arrays("layout")
    layout |= {name: tuple(manifest[name]) for name in ("fields", "series", "numbers")}
    layout |= {name: manifest[name] for name in ("units", "number_frame", "log_time")}
    return Model(
        surrogates[0],
        ParameterSpace(parameters, manifest["fixed"]),
        DesignPrior(**group("prior")),
        OutputLayout(domain=domain, scales=Scales(**group("scales")), **layout),
        HeldOut(store, surrogates=folds, kernels=Kernels(**group("kernels")), **group("held_out")),
        record=manifest["record"],
        **group("model"),
    )
