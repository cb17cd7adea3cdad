"""The page of a trained model: its error on held-out runs, its losses and its latent space."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from latentda.core.parameters import from_unit
from latentda.emulation.held_out import HeldOut
from latentda.emulation.model import Model
from latentda.report.axes import parameter_axis, time_axis, value_axis
from latentda.report.fields import View, comparison, moment
from latentda.report.figures import BLUE, GREY, RED, key, label, listed, panels, plot_decades, png, styled
from latentda.report.page import Section, write_page
from latentda.report.posterior import spans_decades
from latentda.surrogates.latent import LatentSurrogate

RUNS_COMPARED = 25
MOST_LEFT_OUT, MOST_OUTPUTS = 20, 12
CURVES_SHOWN = 6


@styled
@torch.no_grad()
def write_training_report(model: Model, path: str | Path, provenance: Mapping[str, str]) -> dict[str, bytes]:
    """Write the page, and return its figures as PNGs."""
    sections = [_summary(model)]
    if model.held_out is not None and model.layout.fields:
        sections.append(_fields(model, model.held_out))
    if model.held_out is not None and model.layout.named:
        sections.append(_named(model, model.held_out))
    if model.record.get("history"):
        sections.append(_losses(model.record["history"]))
    if model.held_out is not None and isinstance(model.surrogate, LatentSurrogate):
        sections.append(_latent_space(model, model.surrogate, model.held_out))
    sections.append(Section("What produced this", listing=provenance))
    return write_page(path, f"Surrogate of {listed(model.layout.outputs)}", sections)


def error_table(metrics: Mapping[str, float]) -> pd.DataFrame:
    """The held-out errors that training recorded, a row per output. Of very many, those predicted worst."""
    titles = {
        "of_spread": "RMS error / variation between runs",
        "relative_l2": "RMS error / RMS value",
        "median_relative": "median relative error",
    }
    rows: dict[str, dict[str, float]] = {}
    for name, value in metrics.items():
        measure, _, output = name.partition("/")
        if measure in titles and output:
            rows.setdefault(output, {})[measure] = value
    table = pd.DataFrame.from_dict(rows, "index")
    if len(table) > MOST_OUTPUTS:
        rest = table.drop(table.nlargest(MOST_OUTPUTS, "of_spread").index)
        table = pd.concat([table.drop(rest.index), rest.max().to_frame(f"worst of {len(rest):,} others").T])
    table = table[[measure for measure in titles if measure in table]].map(_percentage)
    return table.rename(columns=titles).reset_index(names="output")


def _percentage(share: float) -> str:
    return "" if np.isnan(share) else f"{100 * share:.3g}%"


def _summary(model: Model) -> Section:
    record, units = model.record, model.layout.units
    ranges = [(p.name, p.low, p.high, units.get(p.name, "")) for p in model.space.parameters]
    tables, text = [pd.DataFrame(ranges, columns=["parameter", "from", "to", "unit"])], []
    if "training_cases" in record:
        text.append(f"Recipe {record['surrogate']}, trained on {len(record['training_cases'])} runs.")
    if model.held_out is not None and (metrics := record.get("metrics")):
        text.append(f"Errors are over all frames of {len(model.held_out.store)} held-out runs.")
        tables.insert(0, error_table(metrics))
        if any(name.startswith("median_relative/") for name in metrics):
            text.append("An output with a median relative error was learnt on a logarithmic scale.")
    if left_out := record.get("left_out"):
        text.append(f"Runs left out: {len(left_out)}.")
        tables.append(pd.DataFrame(list(left_out.items())[:MOST_LEFT_OUT], columns=["left out", "reason"]))
    return Section("Accuracy and range", text, tables)


def _typical_frame(held_out: HeldOut) -> tuple[int, np.ndarray]:
    """The middle one of the frames that most runs have, and those runs."""
    counts = held_out.store.present.sum(0)
    frame = int((counts == counts.max()).nonzero().median())
    return frame, held_out.covering(torch.tensor([frame])).numpy()


def _fields(model: Model, held_out: HeldOut) -> Section:
    layout, predictor = model.layout, model.predictor
    frame, runs = _typical_frame(held_out)
    runs = runs[:: -(-len(runs) // RUNS_COMPARED)].tolist()

    def pair(run: int) -> np.ndarray:
        true = held_out.store.read(run, slice(frame, frame + 1))[0]
        return predictor.fields(torch.stack([true, predictor.held_out_frames(run)[frame].float()]))

    errors = [np.nanmean((np.diff(pair(run), axis=0) / layout.spread[:, None]) ** 2) for run in runs]
    run = runs[np.argsort(errors)[len(runs) // 2]]
    values = from_unit(model.space.parameters, held_out.parameters[run]).tolist()
    text = (
        f"The run with the median error among {len(runs)}"
        f"{moment(layout.times, frame, layout.units)}: "
        f"{', '.join(f'{name} {value:.4g}' for name, value in zip(model.space.names, values, strict=True))}."
    )
    true, predicted = pair(run)
    figure = comparison(View(layout.domain, layout.units), layout.fields, true, predicted, "Predicted")
    return Section("A held-out run", [text], figures={"held-out fields": png(figure)})


def _named(model: Model, held_out: HeldOut) -> Section:
    layout, predictor, metrics = model.layout, model.predictor, model.record.get("metrics", {})
    worst = np.argsort([-metrics.get(f"of_spread/{name}", 0) for name in layout.named], kind="stable")
    shown, runs = np.sort(worst[:MOST_OUTPUTS]), range(0, len(held_out.store), -(-len(held_out.store) // 100))
    true = np.stack([predictor.named(held_out.store.read(run))[:, shown] for run in runs])
    predicted = np.stack([predictor.named(predictor.held_out_frames(run))[:, shown] for run in runs])
    present = held_out.store.present[list(runs)].numpy()
    figure, each = panels(len(shown), 2 if len(shown) in (1, 2, 4) else 3, 1.8)
    for column, (axes, output) in enumerate(zip(each, shown, strict=True)):
        axes.set_title(label(layout.named[output], layout.units))
        if output < len(layout.series):
            curves = np.where(present, [true[..., column], predicted[..., column]], np.nan)[:, :CURVES_SHOWN]
            axes.plot(layout.frame_times, curves[0].T, color=GREY, linewidth=3)
            axes.plot(layout.frame_times, curves[1].T, color=BLUE, linewidth=1)
            time_axis(axes, layout.frame_times, layout.units)
            if not layout.scales.floor[len(layout.fields) + output]:
                value_axis(axes, curves)
        else:
            values = np.sort(true[:, 0, column])
            axes.plot(values, values, color=GREY, linewidth=1)
            axes.plot(true[:, 0, column], predicted[:, 0, column], ".", color=BLUE, markersize=4)
            axes.set(xlabel="simulated", ylabel="predicted")
            parameter_axis(axes, values)
            if axes.get_xscale() == "log":
                value_axis(axes, values)
    text = "Simulated values are grey, and their predictions, made without the run in question, are blue."
    if len(shown) < len(layout.named):
        text += f" These are the {len(shown)} outputs that are predicted worst."
    return Section("Held-out runs", [text], figures={"held-out outputs": png(figure)})


def _losses(history: Mapping[str, list[dict[str, float]]]) -> Section:
    """`history` is by network and stage, as in `main/regressor`. The first network is the model's own."""
    stages: dict[str, list[list[dict[str, float]]]] = {}
    for name, epochs in history.items():
        stages.setdefault(name.rpartition("/")[2], []).append(epochs)
    figure, each = panels(len(stages), 3, 2.0)
    for axes, (stage, (main, *folds)) in zip(each, stages.items(), strict=True):
        for n, epochs in enumerate(folds):
            losses = [epoch["validation_loss"] for epoch in epochs]
            plot_decades(axes, losses, color=GREY, label=None if n else "validation of each fold")
        for word, colour, line in (("train", BLUE, "-"), ("validation", RED, "--")):
            losses = [epoch[f"{word}_loss"] for epoch in main]
            marker = "." if len(main) < 10 else ""
            plot_decades(axes, losses, color=colour, linestyle=line, marker=marker, label=word)
        axes.set(title=stage, xlabel="epoch", ylabel="loss")
    key(figure, each[0])
    text = "Each stage has a loss of its own, on normalised values."
    if any(len(networks) > 1 for networks in stages.values()):
        text += " The main network trains on every run, so only the folds' curves are of unseen runs."
    return Section("Losses", [text], figures={"losses": png(figure)})


def _latent_space(model: Model, surrogate: LatentSurrogate, held_out: HeldOut) -> Section:
    layout, names = model.layout, model.space.names
    frame, runs = _typical_frame(held_out)
    codes = torch.cat([surrogate.encode(held_out.store.read(run, slice(frame, frame + 1))) for run in runs])
    directions, sizes, _ = np.linalg.svd((codes - codes.mean(0)).numpy(), full_matrices=False)
    x, y = np.pad(directions * sizes, ((0, 0), (0, 1))).T[:2]  # a code may be a single number
    values = from_unit(model.space.parameters, held_out.parameters[runs]).numpy()
    figure, each = panels(len(names), 2 if len(names) in (1, 2, 4) else 3, 2.0)
    for axes, name, column in zip(each, names, values.T, strict=True):
        norm = "log" if spans_decades(model.space[name]) else "linear"
        bar = figure.colorbar(axes.scatter(x, y, c=column, s=14, cmap="viridis", norm=norm), format="%.6g")
        bar.minorticks_off()
        axes.set(title=label(name, layout.units), xlabel="component 1", ylabel="component 2")
    text = (
        f"The codes of {len(runs)} runs{moment(layout.times, frame, layout.units)}, "
        f"coloured by each parameter. These first two principal components hold "
        f"{np.sum(sizes[:2] ** 2) / (np.sum(sizes**2) or 1):.0%} of their variance."
    )
    return Section("The latent space", [text], figures={"latent space": png(figure)})
