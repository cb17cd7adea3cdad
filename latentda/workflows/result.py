"""The result of a calibration, in the user's names and units."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from latentda.checks.verdicts import Verdict, summarise
from latentda.core.errors import abridged
from latentda.emulation.model import Model
from latentda.workflows.fits import Fit
from latentda.workflows.posterior import Posterior

if TYPE_CHECKING:
    import xarray as xr

MOST_CASES, MOST_ROWS = 20, 40
"""Shown in a terminal or on a page. The files have them all."""


@dataclass(frozen=True, eq=False)
class Calibration:
    model: Model
    cases: tuple[str, ...]
    controls: tuple[str, ...]
    common: tuple[str, ...]
    """The controls that were fitted to all cases together. Every case has the same numbers for them."""
    estimate: np.ndarray  # (case, control)
    lower: np.ndarray
    upper: np.ndarray
    samples: np.ndarray  # (case, sample, control)
    prior_samples: np.ndarray  # (sample, control)
    known: Mapping[str, np.ndarray]  # (case,) each
    verdicts: tuple[tuple[Verdict, ...], ...]
    """For each case, all that is wrong with it."""
    fits: tuple[Fit, ...]
    level: float
    method: str
    notes: tuple[str, ...]
    """What holds for all cases, such as how the intervals were checked."""

    @property
    def covariance(self) -> np.ndarray:
        """(case, control, control)."""
        centred = self.samples - self.samples.mean(1, keepdims=True)
        return centred.transpose(0, 2, 1) @ centred / (centred.shape[1] - 1)

    @property
    def status(self) -> np.ndarray:
        """(case, control): `ok`, or what is wrong."""
        return np.array(
            [
                [
                    "; ".join(v.status for v in verdicts if name in (v.controls or self.controls)) or "ok"
                    for name in self.controls
                ]
                for verdicts in self.verdicts
            ],
            object,
        )

    def parameters(self) -> dict[str, np.ndarray]:
        """Every parameter of the model, estimated or known, by case: what `Model.predict` takes."""
        return {**dict(zip(self.controls, self.estimate.T, strict=True)), **self.known}

    def posterior(self) -> Posterior:
        values = self.parameters()
        estimate = np.stack(list(values.values()), -1)
        samples = estimate[:, None].repeat(self.samples.shape[1], 1)
        samples[..., : len(self.controls)] = self.samples
        status = tuple(map(summarise, self.verdicts))
        # Readings that do not fit the model say nothing of its errors.
        pairs = zip(self.fits, self.verdicts, strict=True)
        traces = tuple(None if any(each.voids for each in verdicts) else fit.trace for fit, verdicts in pairs)
        return Posterior(self.cases, tuple(values), estimate, samples, self.level, status, traces=traces)

    def to_pandas(self) -> pd.DataFrame:
        """A row per case and control."""
        index = {
            "case": np.repeat(self.cases, len(self.controls)),
            "parameter": np.tile(self.controls, len(self.cases)),
        }
        return pd.DataFrame(
            index | {name: getattr(self, name).ravel() for name in ("estimate", "lower", "upper", "status")}
        )

    def to_xarray(self) -> xr.Dataset:
        import xarray as xr

        variables = {
            name: (("case", "parameter"), getattr(self, name))
            for name in ("estimate", "lower", "upper", "status")
        }
        return xr.Dataset(
            variables
            | {"samples": (("case", "sample", "parameter"), self.samples)}
            | {"covariance": (("case", "parameter", "other"), self.covariance)}
            | {
                "known": (
                    ("known_parameter", "case"),
                    np.reshape(list(self.known.values()), (-1, len(self.cases))),
                )
            },
            {
                "case": list(self.cases),
                "parameter": list(self.controls),
                "other": list(self.controls),
                "known_parameter": np.array(list(self.known), str),
            },
            {"level": self.level, "method": self.method},
        )

    @property
    def cases_shown(self) -> int:
        own = max(len(self.controls) - len(self.common), 1)
        return min(max(MOST_ROWS // own, 1), MOST_CASES, len(self.cases))

    def table(self, cases: int | None = None) -> pd.DataFrame:
        """The first `cases` as text, each number to the digits that its interval supports.

        A common parameter stands once, at the top.
        """
        rows = self.to_pandas().head((cases or self.cases_shown) * len(self.controls))
        is_common = rows.parameter.isin(self.common)
        rows = pd.concat([rows[is_common].head(len(self.common)).assign(case="all"), rows[~is_common]])
        widths = np.maximum(rows.upper - rows.lower, 1e-7 * rows.estimate.abs() + 1e-300)
        digits = np.clip(np.ceil(np.log10(rows.estimate.abs() / widths + 1)) + 2, 3, 9).astype(int)
        estimate, lower, upper = (
            [f"{value:#.{n}g}".rstrip(".") for value, n in zip(rows[name], digits, strict=True)]
            for name in ("estimate", "lower", "upper")
        )
        return pd.DataFrame(
            {
                "case": rows.case,
                "parameter": rows.parameter,
                "estimate": estimate,
                f"{100 * self.level:g}% interval": [f"{a} to {b}" for a, b in zip(lower, upper, strict=True)],
                "unit": [self.model.layout.units.get(name, "") for name in rows.parameter],
                "status": list(_brief_statuses(rows)),
            }
        )

    def remarks(self, cases: int | None = None) -> list[str]:
        """The verdicts and findings on the first `cases`, then the notes."""
        cases, separate = cases or self.cases_shown, len(self.cases) > 1 and not self.common
        concerned: dict[str, dict[str, None]] = {}
        for case, verdicts, fit in zip(self.cases[:cases], self.verdicts, self.fits, strict=False):
            findings = () if any(verdict.voids for verdict in verdicts) else fit.findings
            for text in (*(verdict.explanation for verdict in verdicts), *findings):
                concerned.setdefault(
                    f"Case {case}: {text}" if self.common and text in findings else text, {}
                )[case] = None
        lines = [
            f"Case {', '.join(names)}: {text}" if separate else text for text, names in concerned.items()
        ]
        if len(self.cases) > cases and len(self.common) < len(self.controls):
            kinds = Counter(kind for verdicts in self.verdicts for kind in {each.kind for each in verdicts})
            counts = abridged(f"{kind} in {count}" for kind, count in kinds.most_common())
            lines.append(
                f"{len(self.cases) - cases} more cases are not shown. In all, "
                f"{sum(map(bool, self.verdicts))} of {len(self.cases)} are flagged"
                + (f": {counts}." if kinds else ".")
            )
        return [*lines, *self.notes]

    def __repr__(self) -> str:
        table = self.table()
        columns = [[name, *table[name]] for name in table]
        padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
        return "\n".join(
            [*("  ".join(row).rstrip() for row in zip(*padded, strict=True)), "", *self.remarks()]
        )

    def _repr_html_(self) -> str:
        return self.table().to_html(index=False) + "".join(
            f"<p>{html.escape(line)}</p>" for line in self.remarks()
        )


def _brief_statuses(rows: pd.DataFrame) -> Iterator[str]:
    """Without a subject that is the row's own parameter, or that an earlier row of its case has named."""
    said = set()
    for case, name, status in zip(rows.case, rows.parameter, rows.status, strict=True):
        parts = []
        for part in status.split("; "):
            kind, _, subject = part.partition(": ")
            parts.append(
                kind if (case, part) in said or subject in (name, f"{name} of case {case}") else part
            )
            said.add((case, part))
        yield "; ".join(parts)
