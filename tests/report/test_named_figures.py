"""What the figures of series and numbers show, read back from their axes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import qmc

import latentda as lda
from latentda.report import figures
from latentda.report.calibration import write_calibration_report
from latentda.report.figures import RoundLogLocator
from latentda.report.placement import write_placement_report
from latentda.report.posterior import corner
from latentda.report.training import write_training_report

TIMES = np.geomspace(0.1, 100, 16)
GAINS = {"weak": 1.2, "strong": 2.6}


def level(rate, gain, time):
    return gain * np.log1p(rate * time)


@pytest.fixture(scope="module")
def tank():
    rate, gain = np.exp(qmc.scale(qmc.Halton(2, seed=0).random(40), np.log([0.1, 1]), np.log([5, 3]))).T
    near = level(rate[:, None], gain[:, None], TIMES)
    variables = {"near": (("case", "time"), near), "far": (("case", "time"), near / 10)}
    variables |= {"total": ("case", 10 * gain), "rate": ("case", rate), "gain": ("case", gain)}
    runs = xr.Dataset(variables, {"time": TIMES})
    return lda.fit(lda.read_snapshots(runs, parameter_names=["rate", "gain"]), progress=False)


@pytest.fixture(scope="module")
def joint(tank):
    tables = [
        pd.DataFrame({"case": case, "time": TIMES[::3], "near": level(0.7, gain, TIMES[::3])})
        for case, gain in GAINS.items()
    ]
    totals = pd.DataFrame({"case": list(GAINS), "total": [12, 26]})
    return lda.calibrate(tank, lda.read_observations(pd.concat([*tables, totals]), 0.02), common=["rate"])


@pytest.fixture
def axes_of(monkeypatch, tmp_path):
    """Write a page, and give the axes of each of its figures by name."""

    def write(writer, subject):
        render, drawn = figures.render, []
        monkeypatch.setattr(figures, "render", lambda figure: drawn.append(figure) or render(figure))
        pictures = writer(subject, tmp_path / "page.html", {})
        monkeypatch.undo()
        by_picture = {figures.styled(figures.png)(figure): figure.axes for figure in drawn}
        return {name: by_picture[picture] for name, picture in pictures.items()}

    return write


def line(axes, label):
    (found,) = (each for each in axes.lines if each.get_label() == label)
    return found.get_data()


def test_each_case_of_a_joint_fit_has_its_readings_and_fit_on_a_logarithmic_time_axis(joint, axes_of):
    panels = {axes.get_title("left"): axes for axes in axes_of(write_calibration_report, joint)["series"]}
    for case, gain in GAINS.items():
        axes = panels[f"near, case {case}"]
        assert axes.get_xscale() == "log"
        assert line(axes, "readings")[0] == pytest.approx(TIMES[::3])
        for label in ("readings", "fit"):
            times, values = line(axes, label)
            assert values == pytest.approx(level(0.7, gain, times), abs=0.02)


def test_the_unmeasured_series_comes_first_and_is_narrower_than_its_prior(joint, axes_of):
    axes = axes_of(write_calibration_report, joint)["forecast series"][0]
    assert axes.get_title("left") == "far"
    prior, posterior = (band.get_paths()[0].vertices for band in axes.collections)
    prior, posterior = (band[band[:, 0] == band[:, 0].max(), 1] for band in (prior, posterior))
    assert posterior.mean() == pytest.approx(level(0.7, GAINS[joint.cases[0]], 100) / 10, rel=0.01)
    assert np.ptp(posterior) < np.ptp(prior) / 20


def test_a_joint_page_shows_the_worst_reading_of_any_case(joint, axes_of, read_page, tmp_path):
    first, second = joint.fits
    is_total = second.sites.outputs == joint.model.layout.outputs.index("total")
    spoilt = replace(second, observed=second.predicted + 9 * second.error_std * is_total)
    page = axes_of(write_calibration_report, replace(joint, fits=(first, spoilt)))
    assert page["residuals of numbers"][0].lines[-1].get_ydata().max() == pytest.approx(9, rel=1e-3)
    texts = [text for text in read_page(tmp_path / "page.html").texts if text]
    worst = texts[texts.index("residual / expected") + 1 :]
    assert worst[:3] == [joint.cases[1], "total", "9"]


def test_the_overview_names_the_cases_and_leaves_out_what_is_common(joint, axes_of):
    (axes,) = axes_of(write_calibration_report, joint)["estimates"]
    assert [label.get_text() for label in axes.get_xticklabels()] == list(joint.cases)
    assert line(axes, "ok")[1] == pytest.approx([GAINS[case] for case in joint.cases], rel=0.01)


def test_only_a_posterior_that_spans_decades_gets_a_logarithmic_axis(joint):
    vague = replace(joint, samples=np.stack([joint.prior_samples] * 2))
    assert corner(vague, 0, [0, 1]).axes[-1].get_xscale() == "log"
    assert corner(joint, 0, [0, 1]).axes[-1].get_xscale() == "linear"


def test_the_ticks_of_a_very_narrow_posterior_differ(joint):
    names = ("samples", "estimate", "lower", "upper")
    narrow = replace(joint, **{name: 2 + 1e-4 * getattr(joint, name) for name in names})
    labels = [label.get_text() for label in corner(narrow, 0, [0, 1]).axes[-1].get_yticklabels()]
    assert len(set(labels)) == len(labels) > 1


def test_a_placement_page_marks_the_chosen_readings_and_tabulates_the_numbers(tank, axes_of):
    placement = lda.place(tank, observations=lda.ObservationDesign(noise_std=0.1), count=4)
    page = axes_of(write_placement_report, placement)
    dots = [each.get_xdata() for each in page["sensitivity of series"][0].lines if each.get_marker() == "o"]
    assert sorted(np.concatenate(dots)) == sorted(placement.chosen.time.dropna())
    to_rate, to_gain = (float(text.get_text()) for text in page["sensitivity of numbers"][0].texts)
    assert to_rate < 1
    assert to_gain == pytest.approx(200, rel=0.15)  # the total spans 20, and the noise is 0.1


def test_the_training_page_sets_held_out_numbers_against_their_predictions(tank, axes_of):
    axes = axes_of(write_training_report, tank)["held-out outputs"][-1]
    simulated, predicted = axes.lines[-1].get_data()
    assert (simulated.min(), simulated.max()) == pytest.approx((10, 30), rel=0.05)
    assert predicted == pytest.approx(simulated, rel=0.01)


@pytest.mark.parametrize(
    ("low", "high", "ticks"), [(12, 27, [15, 20, 25]), (2, 50, [3, 10, 30]), (0.05, 200, [0.1, 1, 10, 100])]
)
def test_a_logarithmic_axis_has_round_ticks_whatever_its_span(low, high, ticks):
    found = RoundLogLocator().tick_values(low, high)
    assert [tick for tick in found if low <= tick <= high] == pytest.approx(ticks)
