"""The one setting that says where tensors live."""

import torch

from latentda.core.errors import InputError


def resolve_device(name: str) -> torch.device:
    """`auto` is the GPU when there is one."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if name.partition(":")[0] not in ("cpu", "cuda"):
        raise InputError(f"device is '{name}': choose auto, cpu, cuda or cuda:N.")
    if name != "cpu" and not torch.cuda.is_available():
        raise InputError(f"device is '{name}', but torch finds no GPU. Use device=auto or device=cpu.")
    return torch.device(name)
