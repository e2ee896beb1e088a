import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import partialbayes as pb
from partialbayes.plots.checks import density_plot, ecdf_plot


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_the_curve_is_the_exact_density_and_the_histogram_the_draws():
    x = stats.gamma(5).rvs((4, 5000), random_state=1)
    axes = density_plot(pb.compare({"x": x}, {"x": stats.gamma(3)})).axes[0]
    at, curve = axes.lines[0].get_data()
    assert curve == pytest.approx(stats.gamma(3).pdf(at), abs=1e-3)
    heights, edges, _ = axes.patches[0].get_data()
    assert np.average(edges[1:] + edges[:-1], weights=heights) / 2 == pytest.approx(5, abs=0.1)


def test_many_elements_show_the_worst_few():
    x = np.random.default_rng(1).normal(size=(2, 1000, 40))
    x[..., 31] *= 0.5
    figure = ecdf_plot(pb.compare({"x": x}, {"x": stats.norm()}), most=2)
    assert len(figure.axes) == 2
    assert "exact CDF of x[31]" in [axes.get_xlabel() for axes in figure.axes]


@pytest.mark.parametrize("x", [np.zeros((4, 200)), np.full((4, 200), np.nan), [[0.3]]])
def test_broken_draws_and_odd_names_still_plot(x):
    name = "<script>$x_$"
    result = pb.compare({name: x}, {name: stats.cauchy()})
    result.plot().savefig(io.BytesIO())
    assert "<script>" not in result._repr_html_()
