"""The table of cases. A new family needs one row here."""

from typing import Any

import numpy as np
import scipy

from partialbayes import datasets as data
from partialbayes import families
from partialbayes.suite import actions, meng, repeated
from partialbayes.suite.case import Case, Published, family_case


def _quantiles(name: str, printed: dict[float, str]) -> list[Published]:
    def one(share: float) -> Published:
        return Published(
            f"median of {name}" if share == 0.5 else f"{share:.1%} point of {name}",
            printed[share],
            lambda exact: exact[name].ppf(share),
            lambda draws: np.quantile(draws[name], share),
        )

    return [one(share) for share in printed]


def _moment(name: str, moment: str, printed: str) -> Published:
    method = {"mean": "mean", "sd": "std"}[moment]

    def of(source: Any) -> float:
        return getattr(source[name], method)()

    return Published(f"{moment} of {name}", printed, of, of)


def _lead(exact: Any) -> float:
    """P(first > second): the first's share of the two is a beta variable."""
    first, second = exact["p"].args[0][:2]
    return scipy.stats.beta(first, second).sf(0.5)


def _placenta(name: str, title: str, a: float, b: float, *printed: str) -> Case:
    births = data.placenta_previa
    return family_case(
        name,
        title,
        families.BetaBinomial(a=a, b=b),
        births,
        births["girls"],
        trials=births["births"],
        published=_quantiles("p", dict(zip((0.5, 0.025, 0.975), printed, strict=True))),
    )


def _schools(name: str, title: str, family: Any, *published: Published) -> Case:
    schools = data.eight_schools
    design = {"se": schools["se"], "groups": schools["school"]}
    return family_case(
        name, title, family, schools, schools["effect"], published=published, **design
    )


_GAIN = data.sleep["drug2"] - data.sleep["drug1"]

_LECTURES = [
    family_case(
        "normal-mean",
        "Normal mean: the second drug's gain in sleep, with its sd taken as known",
        families.NormalMean(sigma=1.2, mu0=0, sigma0=2),
        data.sleep,
        _GAIN,
    ),
    family_case(
        "normal-variance",
        "Normal variance: the first drug's effects about a known mean of zero",
        families.NormalVariance.from_ding(alpha=3, nu=0.5),
        data.sleep,
        data.sleep["drug1"],
    ),
    family_case(
        "normal-gamma",
        "Normal-Gamma: midge wings",
        families.NormalGamma(mu0=1.9, kappa0=1, shape=0.5, rate=0.005),
        data.midge,
        data.midge["length"],
        published=[
            _moment("mu", "mean", "1.814"),
            *_quantiles("mu", {0.025: "1.7268", 0.975: "1.9012"}),
        ],
    ),
    _placenta("beta-binomial", "Beta-Binomial: placenta previa", 1, 1, "0.446", "0.415", "0.477"),
    _placenta(
        "beta-binomial-informed",
        "Beta-Binomial: placenta previa, with a prior worth 200 births",
        *(0.485 * 200, 0.515 * 200, "0.453", "0.424", "0.481"),
    ),
    family_case(
        "gamma-poisson",
        "Gamma-Poisson: asthma deaths",
        families.GammaPoisson(shape=3, rate=5),
        data.asthma,
        data.asthma["deaths"],
        exposure=data.asthma["exposure"],
        published=[
            Published(
                "P(lam > 1)", "0.30", lambda e: e["lam"].sf(1), lambda d: np.mean(d["lam"] > 1)
            )
        ],
    ),
    family_case(
        "dirichlet-multinomial",
        "Dirichlet-Multinomial: the 1988 poll",
        families.DirichletMultinomial(concentration=1),
        data.poll,
        data.poll["count"],
        categories=data.poll["choice"],
        published=[
            Published(
                "P(first > second)",
                "> 0.999",
                _lead,
                lambda d: np.mean(d["p"][..., 0] > d["p"][..., 1]),
            )
        ],
    ),
    family_case(
        "heteroscedastic-anova",
        "ANOVA with unequal variances: coagulation times",
        families.HeteroscedasticAnova(shape=2, rate=6),
        data.coagulation,
        data.coagulation["time"],
        groups=data.coagulation["diet"],
    ),
    _schools(
        "hierarchical-normal", "Hierarchical normal: eight schools", families.HierarchicalNormal()
    ),
    _schools(
        "complete-pooling",
        "Hierarchical normal: eight schools, with tau held near zero",
        families.HierarchicalNormal(tau_scale=0.01, tau_prior="half-normal"),
        _moment("mu", "mean", "7.7"),
        _moment("mu", "sd", "4.1"),
    ),
]

CASES: dict[str, Case] = {
    case.name: case for case in (*meng.CASES, *repeated.CASES, *_LECTURES, *actions.CASES)
}
