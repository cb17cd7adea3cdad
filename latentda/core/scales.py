"""The scale on which a model learns each output: its distance from an origin, or its logarithm."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

LARGEST_EXPONENT = 600.0
"""Keeps an extrapolated logarithm finite when it is turned back."""


@dataclass(frozen=True, eq=False)
class Scales:
    """A value y is learnt as z = y − origin or, if `logged`, as z = sign · ln(sign · y + floor).

    Both rise with y. Each member is (output,), and applies along the last axis of the values.
    """

    origin: Tensor
    """Taken off in double precision, so that a small signal on a large level survives single precision."""
    logged: Tensor
    floor: Tensor
    """Values below it are as good as zero. It keeps those that underflow from swamping the others."""
    sign: Tensor
    """1 or −1 if the output had that sign in every run, and otherwise 0."""
    least: Tensor
    """The smallest size that a prediction of a one-signed output may have."""

    @classmethod
    def plain(cls, count: int) -> "Scales":
        zeros = torch.zeros(count, dtype=torch.float64)
        return cls(zeros, zeros.bool(), zeros.clone(), zeros.clone(), zeros.clone())

    def __getitem__(self, outputs: Tensor | slice) -> "Scales":
        return Scales(*(getattr(self, name)[outputs] for name in self.__dataclass_fields__))

    def to(self, device: torch.device) -> "Scales":
        return Scales(*(getattr(self, name).to(device) for name in self.__dataclass_fields__))

    @cached_property
    def any_logged(self) -> bool:
        return bool(self.logged.any())

    @cached_property
    def is_plain(self) -> bool:
        return not (self.any_logged or self.origin.any())

    def scaled(self, values: Tensor) -> Tensor:
        if self.is_plain:
            return values
        shifted = values - self.origin
        if not self.any_logged:
            return shifted
        size = (self.sign * values + self.floor).clamp_min(torch.finfo(torch.float64).tiny)
        return torch.where(self.logged, self.sign * size.log(), shifted)

    def physical(self, scaled: Tensor) -> Tensor:
        if self.is_plain:
            return scaled
        if not self.any_logged:
            return scaled + self.origin
        size = (self.sign * scaled * self.logged).clamp_max(LARGEST_EXPONENT).exp()
        return torch.where(self.logged, self.sign * (size - self.floor), scaled + self.origin)

    def slope(self, values: Tensor) -> Tensor:
        """dy/dz at the physical `values`, which turns a small error of z into one of y."""
        return torch.where(self.logged, values.abs() + self.floor + self.least, 1)

    def signed(self, values: Tensor) -> Tensor:
        """The physical `values`, kept from crossing zero where no run did."""
        bound = (self.sign * self.least).to(values.dtype)
        return torch.where(self.sign * values < self.least, bound, values)
