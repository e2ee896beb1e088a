import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from families.cases import CASES, PAIRS
from numpy.testing import assert_allclose

import partialbayes as pb
from partialbayes.plots.families import setups_plot

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

POSTERIORS = {
    "hierarchy": CASES["hierarchical-flat"].posterior(),
    "groups": CASES["anova"].posterior(),
    "heavy tails": pb.NormalGamma(mu0=0, kappa0=0, shape=0, rate=0).posterior([1e9, 1e9 + 2]),
    "a pole": pb.BetaBinomial(a=0.5, b=0.5).posterior(0, trials=1000),
    "many categories": pb.DirichletMultinomial(concentration=1).posterior(np.arange(1000)),
    "text": pb.DirichletMultinomial(concentration=1).posterior([1, 2], categories=["$x_$", "<b>"]),
}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("exact", POSTERIORS.values(), ids=POSTERIORS)
def test_each_variable_gets_a_labelled_panel(exact):
    figure = exact.plot()
    figure.savefig(io.BytesIO(), dpi=40)
    assert [axes.get_xlabel() for axes in figure.axes] == list(exact)
    assert all(axes.get_ylabel() for axes in figure.axes)


def test_a_posterior_wider_than_float64_says_so():
    exact = pb.NormalGamma(mu0=0, kappa0=0, shape=0.001, rate=0.001).posterior([1])
    figure = exact.plot()
    figure.savefig(io.BytesIO(), dpi=40)
    assert figure.axes[-1].texts[0].get_text() == "too spread out to draw"


def test_contours_hold_the_stated_share_of_draws():
    setups = CASES["meng-full"].family.setups(PAIRS)
    traces = {name: exact.sample(seed=1) for name, exact in setups.items()}
    lines = setups_plot(setups, traces).axes[0].lines
    rings = iter(line.get_path() for line in lines if len(line.get_xdata()) == 200)
    for trace in traces.values():
        points = np.column_stack(
            [trace.posterior[name].values.ravel() for name in ("alpha", "beta")]
        )
        for mass in (0.5, 0.95):
            error = np.sqrt(mass * (1 - mass) / len(points))
            assert_allclose(next(rings).contains_points(points).mean(), mass, atol=4 * error)
    with pytest.raises(ValueError, match="traces names"):
        setups_plot(setups, {"cut": traces["full"]})
