"""What can be wrong with a calibration, said in words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from latentda.core.errors import abridged
from latentda.core.parameters import Parameter, from_unit

MOST_NAMED = 4


@dataclass(frozen=True)
class Verdict:
    kind: str
    """misfit, outside_range, undetermined, ambiguous, broken_sensor, not_converged or unchecked."""
    subject: str
    """In a few words, for the `status` column."""
    explanation: str
    controls: tuple[str, ...] | None = None
    """The controls that it concerns, if not all."""
    voids: bool = False
    """Whether it leaves no interval to trust, so that the bounds are given instead."""

    @property
    def status(self) -> str:
        return f"{self.kind}: {self.subject}" if self.subject else self.kind


def summarise(verdicts: Sequence[Verdict]) -> str:
    """All that is wrong with one case, in a few words."""
    subjects: dict[tuple[str, tuple[str, ...] | None], list[str]] = {}
    for verdict in verdicts:
        # A verdict on several controls stands alone, or the next subject would read as one of them.
        tied = verdict.controls if len(verdict.controls or ()) > 1 else None
        subjects.setdefault((verdict.kind, tied), []).append(verdict.subject)
    parts = (f"{kind}: {abridged(each, MOST_NAMED)}".rstrip(": ") for (kind, _), each in subjects.items())
    return "; ".join(parts) or "ok"


NOT_CONVERGED = Verdict(
    "not_converged", "", "The method stopped before it converged. Raise method.iterations."
)
PLAIN_COST = Verdict(
    "unchecked",
    "surrogate error is ignored",
    "The plain cost ignores surrogate error, so its intervals are far too narrow.",
)


def misfit(size: float | None) -> Verdict:
    """With the `size` of the residuals beside the signal, if that is what is wrong."""
    finding = (
        "The readings differ from the best fit in a pattern that noise does not make"
        if size is None
        else f"The best fit misses the readings by {size:.0%} of its own variation"
    )
    mend = (
        "Check the units, the order of the columns, the known values and noise_std, and that this is "
        "the simulated flow."
    )
    return Verdict("misfit", "the data do not fit the model", f"{finding}. {mend}", voids=True)


def broken_sensors(names: Sequence[str]) -> Verdict:
    listed = " and ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    explanation = f"Readings of {listed} disagree with all the others, and were given no weight."
    return Verdict("broken_sensor", listed, explanation)


def outside(parameter: Parameter, above: bool, bound: float, own_bound: bool) -> Verdict:
    side = f"{parameter.name} {'above' if above else 'below'} {bound:.4g}"
    mend = "Widen its prior" if own_bound else "Simulate runs beyond it, and retrain"
    return Verdict("outside_range", side, f"The data ask for {side}, where the estimate was stopped. {mend}.")


def known_outside(parameter: Parameter) -> Verdict:
    explanation = (
        f"The known {parameter.name} is outside the training range, {parameter.low:g} to "
        f"{parameter.high:g}. Check its units."
    )
    return Verdict("outside_range", f"known {parameter.name}", explanation, voids=True)


def too_few_runs(runs: int, level: float) -> Verdict:
    needed = math.ceil(level / (1 - level) - 1e-9)
    explanation = (
        f"A {100 * level:g}% interval needs {needed} held-out runs to check it, "
        f"but {runs} have the frames at and around these times. The bounds are given instead. Lower the "
        "level, leave out times that few runs reach, or train on more runs."
    )
    return Verdict("unchecked", "too few held-out runs", explanation, voids=True)


def too_few_levels(parameter: Parameter) -> Verdict:
    explanation = (
        f"The runs have only two values of {parameter.name}, so the surrogate's error between them is "
        "unknown. Give it as known, or train on runs in between."
    )
    return Verdict("unchecked", f"two values of {parameter.name}", explanation, voids=True)


def ambiguous(controls: tuple[Parameter, ...], solutions: Tensor) -> Verdict:
    """Each solution is described by the controls in which they differ most."""
    shown = sorted((solutions.amax(0) - solutions.amin(0)).argsort(descending=True)[:MOST_NAMED].tolist())
    points = [
        ", ".join(f"{controls[n].name} {row[n]:.4g}" for n in shown)
        for row in from_unit(controls, solutions).tolist()
    ]
    explanation = (
        f"Separate solutions fit about equally well: ({') and ('.join(points)}). The interval spans them. "
        "Add sensors or a prior."
    )
    return Verdict("ambiguous", f"{len(points)} solutions fit", explanation)


def unseparated(names: tuple[str, ...], fixed: int, formula: str | None) -> Verdict:
    """Of controls of which the data fix only so many combinations; with its `formula`, if it is short."""
    combinations = f"{fixed} combination{'s' * (fixed > 1)}"
    subject = formula or f"{combinations} of {', '.join(names) if len(names) < MOST_NAMED else len(names)}"
    free = len(names) - fixed
    mend = (
        "Give one of them as known, or a prior."
        if free == 1
        else f"Measure something else too, or give {free} of them as known or with priors."
    )
    explanation = (
        f"These observations hardly separate {abridged(names)}: they fix only {formula or combinations}. "
        f"{mend}"
    )
    return Verdict("undetermined", f"only {subject}", explanation, names)


def uninformed(names: Sequence[str]) -> list[Verdict]:
    """One for each control, all with the same words."""
    explanation = (
        f"These observations say little about {abridged(names)}. 'latentda place' shows if others would."
    )
    return [Verdict("undetermined", name, explanation, (name,)) for name in names]
