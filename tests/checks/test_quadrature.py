import numpy as np
import pytest
from scipy import special, stats

from partialbayes.checks.quadrature import Hill, NoExactAnswer, quadrature

SCORES = np.linspace(-3, 3, 25)


def normal(x, mean=0.0, sd=1.0):
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))


def integrate(logp, *centres):
    """Every search starts from a poor guess: unit covariance, away from the mode."""
    hills = [Hill(np.array(centre, float), np.eye(len(centre))) for centre in centres]
    box = hills[0].centre + np.array([[-7.3], [8.0]])
    return quadrature(lambda points: logp(*points.T), hills, box, progress=False)


CASES = {
    "far and narrow": (lambda x: normal(x, 1e9, 1e-3), [1e9 - 5], stats.norm(1e9, 1e-3)),
    "no variance": (stats.cauchy.logpdf, [3], stats.cauchy()),
    "skewed": (stats.loggamma(0.05).logpdf, [0], stats.loggamma(0.05)),
    "a wall": (stats.expon.logpdf, [1], stats.expon()),
    "a kink": (stats.laplace(0.3).logpdf, [1], stats.laplace(0.3)),
    "funnel": (lambda v, x: normal(v, 0, 3) + normal(x, 0, np.exp(v)), [-4, 0], stats.norm(0, 3)),
    "banana": (lambda x, y: normal(x) + normal(y, x**2, 0.1), [0, 0], stats.norm()),
    "ridge": (
        lambda x, y, z: normal(x) + normal(y, x, 0.01) + normal(z, y),
        [1, 0, 0],
        stats.norm(),
    ),
    "half-plane": (
        lambda x, y: np.where(x > y, normal(x) + normal(y) + np.log(2), -np.inf),
        [1, 0],
        stats.skewnorm(1),
    ),
}


@pytest.mark.parametrize(("logp", "start", "first"), CASES.values(), ids=CASES)
def test_the_mass_and_a_marginal_are_within_the_stated_error(logp, start, first):
    found = integrate(logp, start)
    assert abs(found.log_evidence) <= found.score_error < 1e-3
    shares = special.ndtr(SCORES)
    assert found.cdf(first.ppf(shares)[:, None], [0])[:, 0] == pytest.approx(
        shares, abs=found.score_error
    )


def test_the_scan_finds_the_far_side_of_a_ring():
    found = integrate(lambda x, y: normal(np.hypot(x, y), 3, 0.2) - np.log(6 * np.pi), [3, 0])
    assert abs(found.log_evidence) < 1e-4


def test_a_mode_that_one_pass_misses_shows_in_the_error():
    def logp(x, y):
        return np.logaddexp(normal(x) + normal(y), normal(x) + normal(y - 40 - 1e3 * x**2, 0, 0.1))

    assert integrate(logp, [0, 0], [0, 40]).score_error > 0.01


@pytest.mark.parametrize(
    ("logp", "start"), [(np.zeros_like, [0]), (lambda x, y: normal(x + y), [0, 0])]
)
def test_an_improper_density_is_refused(logp, start):
    with pytest.raises(NoExactAnswer, match="improper"):
        integrate(logp, start)
