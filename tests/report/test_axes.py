import numpy as np
import pytest

from latentda.report.axes import time_axis, value_axis
from latentda.report.figures import panels, render, styled

DECADES = np.geomspace(1e-3, 1e3, 40)


@styled
def drawn(times, values):
    figure, (axes,) = panels(1, 1, 2.0)
    axes.plot(times, values)
    time_axis(axes, times, {"time": "s"})
    value_axis(axes, values)
    render(figure)
    return axes


@pytest.mark.parametrize(
    ("times", "scale"),
    [
        (DECADES, "log"),
        (np.r_[0, DECADES], "log"),
        (np.arange(1000.0), "linear"),
        (np.r_[1e-6, np.arange(1.0, 20)], "linear"),
        (np.geomspace(1, 5, 20), "linear"),
        (np.r_[-1, DECADES], "linear"),
        (np.ones(1), "linear"),
    ],
)
def test_time_is_logarithmic_only_where_it_is_spaced_so(times, scale):
    axes = drawn(times, np.ones(len(times)))
    assert (axes.get_xscale(), axes.get_xlabel()) == (scale, "time [s]")


@pytest.mark.parametrize("values", [DECADES - 1, np.linspace(1e-6, 1, 40), np.full(40, np.nan), np.ones(40)])
def test_values_of_both_signs_or_of_one_size_stay_linear(values):
    assert drawn(DECADES, values).get_yscale() == "linear"


@pytest.mark.parametrize("sign", [1, -1])
def test_decades_of_either_sign_get_equal_room_and_plain_labels(sign):
    axes = drawn(DECADES, sign * DECADES)
    heights = axes.transData.transform(np.c_[DECADES, sign * DECADES])[:, 1]
    np.testing.assert_allclose(np.diff(heights), np.diff(heights).mean(), rtol=0.01)
    assert np.ptp(heights) > 0.8 * axes.bbox.height
    labels = [float(text.get_text().replace("−", "-")) for text in axes.get_yticklabels()]
    assert len(labels) >= 3
    np.testing.assert_allclose(labels, axes.get_yticks())
