import numpy as np
import pytest
from matplotlib import colormaps
from matplotlib.colors import to_rgb

import latentda as lda
from latentda.report.fields import Panel, Scale, View, field_figure
from latentda.report.figures import GREY, render

X, Y, Z = np.linspace(0, 2, 41) ** 2 / 2, np.linspace(0, 1, 21), np.linspace(0, 1.5, 5)
DOMAINS = {
    "stretched grid": lda.Grid((X, Y)),
    "mesh": lda.Mesh(lda.Grid((X, Y)).points[::-1]),
    "3-D grid": lda.Grid((X, Y * 0.5, Y)),
    "3-D mesh": lda.Mesh(lda.Grid((X[::4], Z[:4] / 3, Y[::2])).points),
    "flat 3-D grid": lda.Grid((X, Y[:1], Y)),
}


def colour_at(figure, place):
    image = np.asarray(render(figure))
    x, y = figure.axes[0].transData.transform(place)
    return image[len(image) - int(y), int(x)] / 255


@pytest.mark.parametrize("domain", DOMAINS.values(), ids=DOMAINS)
def test_maps_have_true_aspect_right_colours_and_blank_solids(domain):
    x, y = domain.points[:, 0], domain.points[:, -1]
    values = np.where((x > 1.3) & (y > 0.65), np.nan, x + 2 * y)
    figure = field_figure(View(domain, {"x": "m"}), [[Panel("f", values, Scale(0, 4, "viridis"))]])
    origin, unit = figure.axes[0].transData.transform([(0, 0), (1, 1)])
    assert (unit - origin)[0] == pytest.approx((unit - origin)[1])
    assert figure.axes[0].get_xlabel().startswith("x [m]")
    assert colour_at(figure, (0.5, 0.8)) == pytest.approx(colormaps["viridis"](2.1 / 4)[:3], abs=0.03)
    assert colour_at(figure, (1.8, 0.9)) == pytest.approx(to_rgb(GREY), abs=0.01)


def test_the_slice_of_a_mesh_is_exact_for_a_linear_field_and_fills_the_section():
    box = np.array([3, 2, 1])
    corners = lda.Grid((np.arange(2),) * 3).points
    points = np.r_[corners, np.random.default_rng(0).random((100, 3))] * box
    view = View(lda.Mesh(points), {})
    x, y = view.sample(points[:, 0]), view.sample(points[:, 1])
    np.testing.assert_allclose(view.sample(points @ [1, 2, 4]), x + 2 * y + 4 * 0.5)
    vertices = np.c_[x, y][view.triangles]
    assert np.abs(np.linalg.det(vertices[:, 1:] - vertices[:, :1])).sum() / 2 == pytest.approx(6)
    assert "z = 0.5" in view.note


def test_a_line_is_drawn_in_order_with_its_sensors_on_it():
    x = np.random.default_rng(0).permutation(X)
    panel = Panel("f", 3 * x, sensors=np.array([[0.7]]))
    curve, marks = field_figure(View(lda.Mesh(x[:, None]), {}), [[panel]]).axes[0].lines
    np.testing.assert_allclose(curve.get_xydata(), np.c_[X, 3 * X])
    np.testing.assert_allclose(marks.get_xydata(), [[0.7, 2.1]])


def test_a_very_slender_domain_says_that_it_is_stretched():
    domain = lda.Grid((1000 * X, Y))
    figure = field_figure(View(domain, {}), [[Panel("f", domain.points[:, 0])]])
    assert "not to scale" in figure.axes[0].get_xlabel()


@pytest.mark.parametrize("value", [0.0, -3.0, np.nan])
@pytest.mark.parametrize("name", ["stretched grid", "mesh"])
def test_a_uniform_or_empty_field_is_one_colour(name, value):
    domain = DOMAINS[name]
    figure = field_figure(View(domain, {}), [[Panel("f", np.full(len(domain.points), value))]])
    expected = to_rgb(GREY) if np.isnan(value) else colormaps["viridis"](0)[:3]
    assert colour_at(figure, (1, 0.5)) == pytest.approx(expected, abs=0.01)
