"""Experiments 2 to 6: the paper's assimilation of test cases, and how good each estimate is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from latentda.core.snapshots import Snapshots
from latentda.emulation.model import Model
from latentda.paper.settings import METHODS, Degradations, Framework
from latentda.paper.setup import Setup
from latentda.training.metrics import RelativeL2
from latentda.workflows.calibrate import calibrate
from latentda.workflows.observe import observe
from latentda.workflows.settings import ObservationDesign

Window = tuple[int, list[int]]
"""A test case, and its observed frames."""
Controls = Mapping[str, np.ndarray]
"""Each control's value in each window."""
COMPLETE = "complete"


def degraded_designs(
    settings: Degradations, runs: Snapshots, spread: np.ndarray
) -> dict[str, ObservationDesign]:
    noise = dict(zip(runs.fields, (settings.noise * spread).tolist(), strict=True))
    return {
        "noisy": ObservationDesign(noise_std=noise),
        "low resolution": ObservationDesign(resolution=settings.resolution),
        "masked": ObservationDesign(masked=settings.masked),
        "block": ObservationDesign(block=settings.block * len(runs.domain.axes)),
    }


def background(model: Model) -> dict[str, float]:
    """The mean of the training parameters."""
    pairs = zip(model.space.parameters, model.prior.mean, strict=True)
    return {parameter.name: float(parameter.from_unit(mean)) for parameter, mean in pairs}


def predict_run(model: Model, runs: Snapshots, case: int, controls: Mapping[str, float]) -> np.ndarray:
    """The whole evolution (time, field, point) of a case, with `controls` in place of the true values."""
    parameters = {name: values[case] for name, values in runs.parameters.items()} | dict(controls)
    return model.predict(parameters, runs.times_of(case), extrapolate=True).read_run(0)


@dataclass(frozen=True, eq=False)
class Assimilation:
    """One framework with one trained model. Each table has a row per window and control."""

    setup: Setup
    framework: Framework
    model: Model
    seed: int

    def one_time(self) -> pd.DataFrame:
        """Each frame of one case, on its own."""
        case = self.setup.case
        windows = [(case, [frame]) for frame in range(len(self.setup.test.times_of(case)))]
        return self._table(windows, self._estimate(windows, ObservationDesign()))

    def two_times(self, one_time: pd.DataFrame) -> pd.DataFrame:
        """Each of the first frames with the last, going on from its analysis in `one_time`."""
        case, last = self.setup.case, one_time.frame.max()
        windows = [(case, [frame, last]) for frame in range(min(self.setup.study.windows, last))]
        analyses = one_time.pivot(index="frame", columns="parameter", values="estimate").head(len(windows))
        first = {name: analyses[name].to_numpy() for name in self.setup.ranges}
        # The filter repeats its first analysis by itself, with the same draws, and so keeps its ensemble.
        start = first if self.framework.method == "var" else None
        return self._table(windows, self._estimate(windows, ObservationDesign(), start), first)

    def across_cases(self, design: ObservationDesign | None = None, label: str = COMPLETE) -> pd.DataFrame:
        """The middle frame of every test case."""
        test = self.setup.test
        windows = [(case, [len(test.times_of(case)) // 2]) for case in range(len(test))]
        return self._table(windows, self._estimate(windows, design or ObservationDesign()), label=label)

    def degraded(self) -> pd.DataFrame:
        designs = degraded_designs(self.setup.study.degradations, self.setup.test, self.model.layout.spread)
        return pd.concat([self.across_cases(design, label) for label, design in designs.items()])

    def _estimate(
        self, windows: Sequence[Window], design: ObservationDesign, start: Controls | None = None
    ) -> Controls:
        study, test = self.setup.study, self.setup.test
        observed = replace(
            test.select([case for case, _ in windows]),
            cases=tuple(map(str, range(len(windows)))),
            times=tuple(test.times_of(case)[frames] for case, frames in windows),
            read_run=lambda index: test.read_run(windows[index][0])[windows[index][1]],
        )
        observations = observe(observed, design, self.seed)
        added = design.noise_std or dict.fromkeys(test.fields, 0.0)
        std = {
            name: float(np.hypot(added[name], own)) for name, own in zip(test.fields, self._std, strict=True)
        }
        result = calibrate(
            self.model,
            replace(observations, noise_std=std),
            {name: values for name, values in observed.parameters.items() if name not in self.setup.ranges},
            method=getattr(study, self.framework.method),
            background=start,
            cost="plain",
            background_scale=study.background_scale,
            seed=self.seed,
            device=self.setup.settings.device,
        )
        return dict(zip(result.controls, result.estimate.T, strict=True))

    @property
    def _std(self) -> np.ndarray:
        return self.setup.study.observation_std * self.model.layout.spread

    def _scores(self, window: Window, true: np.ndarray, controls: Mapping[str, float]) -> tuple[float, float]:
        """The validation loss on the complete frames of a window, and the long-term error in per cent."""
        case, frames = window
        predicted = predict_run(self.model, self.setup.test, case, controls)
        loss = np.nansum(((predicted[frames] - true[frames]) / self._std[:, None]) ** 2)
        return float(loss), 100 * float(RelativeL2().add(predicted, true).compute())

    def _table(
        self, windows: Sequence[Window], found: Controls, first: Controls | None = None, label: str = COMPLETE
    ) -> pd.DataFrame:
        test, prior, rows = self.setup.test, background(self.model), []
        for index, window in enumerate(windows):
            case, frames = window
            true, estimate = test.read_run(case), {name: values[index] for name, values in found.items()}
            loss, field_error = self._scores(window, true, estimate)
            loss_at_truth, field_error_at_truth = self._scores(window, true, {})
            losses = {"loss": loss, "loss_at_truth": loss_at_truth}
            if first is not None:
                earlier = {name: values[index] for name, values in first.items()}
                losses["loss_at_one_time"] = self._scores(window, true, earlier)[0]
            for name, extent in self.setup.ranges.items():
                truth = test.parameters[name][case]
                rows.append(
                    {
                        "framework": str(self.framework),
                        "method": METHODS[self.framework.method][len(frames)],
                        "seed": self.seed,
                        "observations": label,
                        "case": test.cases[case],
                        "frame": frames[0],
                        "parameter": name,
                        "truth": truth,
                        "background": prior[name],
                        "estimate": estimate[name],
                        "error": 100 * abs(estimate[name] - truth) / extent,
                        "background_error": 100 * abs(prior[name] - truth) / extent,
                        **losses,
                        "field_error": field_error,
                        "field_error_at_truth": field_error_at_truth,
                    }
                )
        return pd.DataFrame(rows)
