"""The page of a trained model: its error on held-out runs, its losses and its latent space."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from latentda.core.parameters import from_unit
from latentda.emulation.held_out import HeldOut
from latentda.emulation.model import Model
from latentda.report.fields import View, comparison, moment
from latentda.report.figures import BLUE, GREY, RED, key, label, listed, panels, plot_decades, png, styled
from latentda.report.page import Section, write_page
from latentda.report.posterior import spans_decades
from latentda.surrogates.latent import LatentSurrogate

RUNS_COMPARED = 25
MOST_LEFT_OUT = 20


@styled
@torch.no_grad()
def write_training_report(model: Model, path: str | Path, provenance: Mapping[str, str]) -> dict[str, bytes]:
    """Write the page, and return its figures as PNGs."""
    sections = [_summary(model)]
    if model.held_out is not None:
        sections.append(_fields(model, model.held_out))
    if model.record.get("history"):
        sections.append(_losses(model.record["history"]))
    if model.held_out is not None and isinstance(model.surrogate, LatentSurrogate):
        sections.append(_latent_space(model, model.surrogate, model.held_out))
    sections.append(Section("What produced this", listing=provenance))
    return write_page(path, f"Surrogate of {listed(model.layout.fields)}", sections)


def error_table(metrics: Mapping[str, float]) -> pd.DataFrame:
    """The held-out errors that training recorded, a row per field."""
    titles = {"relative_l2": "relative L2 error", "of_spread": "RMS error / the field's variation"}
    rows: dict[str, dict[str, str]] = {}
    for name, value in metrics.items():
        measure, _, field = name.partition("/")
        if measure in titles:
            rows.setdefault(field or "all together", {})[titles[measure]] = f"{100 * value:.3g}%"
    return pd.DataFrame(rows).T.fillna("").reset_index(names="field")


def _summary(model: Model) -> Section:
    record, units = model.record, model.layout.units
    ranges = [(p.name, p.low, p.high, units.get(p.name, "")) for p in model.space.parameters]
    tables, text = [pd.DataFrame(ranges, columns=["parameter", "from", "to", "unit"])], []
    if "training_cases" in record:
        text.append(f"Recipe {record['surrogate']}, trained on {len(record['training_cases'])} runs.")
    if model.held_out is not None and (metrics := record.get("metrics")):
        text.append(f"Errors are means over the frames of {len(model.held_out.store)} held-out runs.")
        tables.insert(0, error_table(metrics))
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
    layout, predictor = model.layout, model.field_predictor
    frame, runs = _typical_frame(held_out)
    runs = runs[:: -(-len(runs) // RUNS_COMPARED)].tolist()

    def pair(run: int) -> np.ndarray:
        true = held_out.store.read(run, slice(frame, frame + 1))[0]
        return predictor.as_run(torch.stack([true, predictor.held_out_frames(run)[frame].float()]))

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
