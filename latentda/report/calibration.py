"""The page of a calibration: the verdict first, then the evidence for it."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from latentda.report.errors import error_section
from latentda.report.fields import MOST_FIELDS, MOST_SENSORS, Panel, View, field_figure, moment
from latentda.report.figures import BLUE, label, listed, panels, plot_decades, png, styled
from latentda.report.page import Section, write_page
from latentda.report.posterior import corner, estimates_by_case, most_correlated, prior_and_posterior
from latentda.report.residuals import residual_section, sensors_of
from latentda.report.series import named_sections
from latentda.surrogates.surrogate import unit_times
from latentda.workflows.fits import Fit
from latentda.workflows.result import Calibration

MOST_JOINT_CASES = 12


@styled
def write_calibration_report(
    result: Calibration, path: str | Path, provenance: Mapping[str, str]
) -> dict[str, bytes]:
    """Write the page, and return its figures. Of many cases, one is shown in detail."""
    case = _most_in_need(result)
    layout, others = result.model.layout, [n for n in range(len(result.cases)) if n != case and result.common]
    detailed = [case, *others]
    sections = [
        _verdict(result),
        *([_overview(result, case)] if len(result.cases) > 1 and not _all_common(result) else []),
        _posterior(result, case),
        residual_section({result.cases[n]: result.fits[n] for n in detailed}, layout),
        *(named_sections(result, detailed[:MOST_JOINT_CASES]) if layout.named else []),
        *([] if _is_void(result, case) else [error_section(result, case)]),
        *([_field(result, case)] if layout.fields else []),
        _convergence(result.fits[case], result.method),
        Section("What produced this", listing=provenance),
    ]
    return write_page(path, f"Calibration of {listed(result.controls)}", sections)


def _most_in_need(result: Calibration) -> int:
    """The first case that is flagged, or else the first with a finding."""
    flagged = [case for case, verdicts in enumerate(result.verdicts) if verdicts]
    return (flagged or [case for case, fit in enumerate(result.fits) if fit.findings] or [0])[0]


def _is_void(result: Calibration, case: int) -> bool:
    """Whether no interval can be trusted, and so nothing that was learnt of the errors."""
    return any(verdict.voids for verdict in result.verdicts[case])


def _all_common(result: Calibration) -> bool:
    return len(result.common) == len(result.controls)


def _verdict(result: Calibration) -> Section:
    count, flagged = len(result.cases), sum(map(bool, result.verdicts))
    if not flagged and (found := sum(bool(fit.findings) for fit in result.fits)):
        where = f" in {found:,} of {count:,} cases" if count > 1 else ""
        heading = f"The data fit, with errors{where} beyond the stated noise"
    elif not flagged:
        heading = "No check found a problem" + (f" in any of the {count:,} cases" if count > 1 else "")
    elif count == 1 or _all_common(result):
        heading = "Take care: " + ", ".join(
            dict.fromkeys(v.kind.replace("_", " ") for v in result.verdicts[0])
        )
    else:
        heading = f"Take care: {flagged:,} of {count:,} cases are flagged"
    table = result.table().drop(columns=["case"] if count == 1 else [])
    table = table.drop(columns=[] if any(table.unit) else ["unit"])
    return Section(heading, result.remarks(), [table], tone="bad" if flagged else "good")


def _overview(result: Calibration, case: int) -> Section:
    units = result.model.layout.units
    spread = pd.DataFrame(
        {
            "parameter": [label(name, units) for name in result.controls],
            "lowest estimate": result.estimate.min(0),
            "median": np.median(result.estimate, 0),
            "highest": result.estimate.max(0),
            "median width of interval": np.median(result.upper - result.lower, 0),
        }
    )
    kinds: dict[str, list[str]] = {}
    for name, verdicts in zip(result.cases, result.verdicts, strict=True):
        for kind in dict.fromkeys(verdict.kind for verdict in verdicts):
            kinds.setdefault(kind, []).append(name)
    findings = [pd.DataFrame({"finding": list(kinds), "cases": map(listed, kinds.values())})] if kinds else []
    which = "first" + (" that is flagged" if kinds else " with a finding" * bool(result.fits[case].findings))
    text = [f"Where a section after this one shows one case, it is {result.cases[case]}, the {which}."]
    if case >= result.cases_shown:  # or the verdict has said it
        text += dict.fromkeys(verdict.explanation for verdict in result.verdicts[case])
        text += [] if _is_void(result, case) else result.fits[case].findings
    figures = {"estimates": png(estimates_by_case(result))}
    return Section("All cases", [" ".join(text)], [spread, *findings], figures)


def _posterior(result: Calibration, case: int) -> Section:
    shown = most_correlated(result, case)
    text = "Each parameter's range before and after the measurements, then the posterior up close."
    if len(shown) < len(result.controls):
        text += f" The corner plot has the {len(shown)} parameters that are most correlated with another."
    if len(shown) > 1:
        text += " A slanted cloud means that one parameter can make up for the other."
    whose = f" in case {result.cases[case]}" if len(result.cases) > 1 else ""
    known = ", ".join(
        f"{name} {values[case]:.6g} {result.model.layout.units.get(name, '')}".rstrip()
        for name, values in result.known.items()
    )
    figures = {
        "prior against posterior": png(prior_and_posterior(result, case)),
        "corner plot": png(corner(result, case, shown)),
    }
    return Section(
        "Prior and posterior", [text, *([f"Taken as known{whose}: {known}."] if known else [])], (), figures
    )


@torch.no_grad()
def _field(result: Calibration, case: int) -> Section:
    model, layout, fit = result.model, result.model.layout, result.fits[case]
    seen, frame = np.isfinite(fit.observed) & layout.is_field(fit.sites.outputs), layout.frame_count - 1
    if seen.any() and not fit.sites.derived:
        frame = int(np.abs(layout.frame_times - fit.sites.times[seen].max()).argmin())
    # One frame of the bare surrogate: `predict` would first fit its correction to every frame.
    unit = model.space.to_unit({name: values[case] for name, values in result.parameters().items()})
    values = model.surrogate(unit, unit_times(torch.tensor([frame]), layout.frame_count))
    values = layout.fields_of(layout.value_scales.physical(values.cpu()[0, 0]).numpy())

    measured_first = list(dict.fromkeys([*np.unique(fit.sites.outputs[seen]), *range(len(layout.fields))]))
    shown = [
        Panel(label(layout.fields[n], layout.units), values[n], None, *sensors_of(fit, n, layout))
        for n in measured_first[:MOST_FIELDS]
    ]
    view = View(layout.domain, layout.units)
    text = f"The surrogate at the estimate{moment(layout.times, frame, layout.units)}."
    if any(0 < len(panel.sensors) <= MOST_SENSORS for panel in shown):
        text += " Circles mark where each field was measured; very many readings are averaged into fewer."
        text += view.sensor_remark
    figure = field_figure(view, [[panel] for panel in shown], large=len(shown) <= 2)
    return Section("The calibrated field", [text], figures={"calibrated field": png(figure)})


def _convergence(fit: Fit, method: str) -> Section:
    if len(fit.costs) < 2 or not np.ptp(fit.costs):
        return Section("Convergence", [f"Method {method}. It recorded no change in the cost."])
    text = f"Method {method} took the cost from {fit.costs[0]:.5g} to {fit.costs[-1]:.5g}."
    if len(fit.costs) == 2:
        return Section("Convergence", [text])
    figure, (axes,) = panels(1, 2, 1.5)
    plot_decades(axes, fit.costs - fit.costs.min(), color=BLUE, marker=".", markersize=3)
    axes.set(xlabel="step", title="Cost above the lowest found")
    return Section("Convergence", [text], figures={"convergence": png(figure)})
