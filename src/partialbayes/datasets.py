"""Small real data sets from the literature, each with its credit."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Dataset:
    """Read-only named columns, as ``data["name"]``, and where they come from."""

    description: str
    source: str
    columns: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return np.array(self.columns[name])[()]


# fmt: off
sleep = Dataset(
    "Extra hours of sleep for ten patients, under each of two drugs",
    "Cushny and Peebles, in Student (1908)",
    {
        "drug1": (0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0),
        "drug2": (1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4),
    },
)
placenta_previa = Dataset(
    "Girls among births with placenta previa",
    "Gelman et al., Bayesian Data Analysis (3rd edition), table 2.1",
    {"girls": 437, "births": 980},
)
midge = Dataset(
    "Wing lengths of nine midges, in millimetres",
    "Grogan and Wirth (1981), in Hoff (2009)",
    {"length": (1.64, 1.70, 1.72, 1.74, 1.82, 1.82, 1.82, 1.90, 2.08)},
)
asthma = Dataset(
    "Deaths from asthma in a year; exposure is in hundreds of thousands of people",
    "Gelman et al., Bayesian Data Analysis (3rd edition), section 2.6",
    {"deaths": 3, "exposure": 2.0},
)
poll = Dataset(
    "A poll before the 1988 US presidential election",
    "Gelman et al., Bayesian Data Analysis (3rd edition), section 3.4",
    {"choice": ("first", "second", "other"), "count": (727, 583, 137)},
)
coagulation = Dataset(
    "Blood coagulation times, in seconds, under four diets",
    "Box, Hunter and Hunter (1978)",
    {
        "time": (62, 60, 63, 59, 63, 67, 71, 64, 65, 66, 68, 66, 71, 67, 68, 68,
                 56, 62, 60, 61, 63, 64, 63, 59),
        "diet": tuple("A" * 4 + "B" * 6 + "C" * 6 + "D" * 8),
    },
)
eight_schools = Dataset(
    "Estimated effects of coaching in eight schools, with their standard errors",
    "Rubin (1981); Gelman et al., Bayesian Data Analysis (3rd edition), table 5.2",
    {
        "school": tuple("ABCDEFGH"),
        "effect": (28, 8, -3, 7, -1, 1, 18, 12),
        "se": (15, 10, 16, 11, 9, 11, 10, 18),
    },
)
nat2 = Dataset(
    "NAT2 genotype (rows) by carcinogen exposure (columns), summed over strata",
    "Los Angeles Bladder Cancer Study",
    {"cases": ((175, 68), (201, 111)), "controls": ((224, 33), (253, 31))},
)
hospital = Dataset(
    "The effect of a hospital stay on spending, by a robust and an efficient estimator",
    "Dobkin et al. (2018), in Armstrong, Kline and Sun, Adapting to Misspecification",
    {"robust": 2217.2312, "robust_se": 257.3961,
     "efficient": 2408.8413, "efficient_se": 220.6057, "cov": 44722.60612},
)
newspapers = Dataset(
    "The effect of a newspaper on turnout, by a robust and an efficient estimator",
    "Gentzkow et al. (2011), in Armstrong, Kline and Sun, Adapting to Misspecification",
    {"robust": 0.0043, "robust_se": 0.0014,
     "efficient": 0.0026, "efficient_se": 0.0009, "cov": 9.11736e-7},
)
hpv = Dataset(
    "HPV prevalence and cervical cancer incidence in thirteen populations",
    "Maucort-Boulch, Franceschi and Plummer (2008); Plummer (2015)",
    {
        "infected": (7, 6, 10, 10, 1, 1, 10, 4, 35, 0, 10, 8, 4),
        "surveyed": (111, 71, 162, 188, 145, 215, 166, 37, 173, 143, 229, 696, 93),
        "cases": (16, 215, 362, 97, 76, 62, 710, 56, 133, 28, 62, 413, 194),
        "woman_years": (26983, 250930, 829348, 157775, 150467, 352445, 553066, 26751, 75815,
                        150302, 354993, 3683043, 507218),
    },
)
# fmt: on
