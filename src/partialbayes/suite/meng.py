"""Meng's setups on the sleep data: alpha is the first drug's effect, and beta the second's."""

from __future__ import annotations

import math
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

import partialbayes as pb
from partialbayes.checks import Comparison, compare
from partialbayes.datasets import sleep
from partialbayes.families import BivariateNormal
from partialbayes.suite.case import Case, family_case

if TYPE_CHECKING:
    from partialbayes.engine import Settings

PAIRS = np.column_stack([sleep["drug1"], sleep["drug2"]])
FULL = BivariateNormal(rho=0.8, tau=0.5, zeta=1, sd_x=1.8, sd_z=2)
PARTIAL = replace(FULL, zeta=math.inf)


def _split(settings: Settings) -> dict[str, Any]:
    options = asdict(settings)
    shared = {name: options[name] for name in ("draws", "chains", "seed", "cores", "progress")}
    return {"nuisance": ["alpha"], "trusted": ["x"], **shared}


def _two_stage(settings: Settings, false_alarm: float) -> Comparison:
    trace = pb.partial(PARTIAL.model(PAIRS), **_split(settings)).trace
    return compare(trace, PARTIAL.posterior(PAIRS), false_alarm=false_alarm)


def _sequential(settings: Settings, false_alarm: float) -> Comparison:
    trace = pb.cut(FULL.model(PAIRS), **_split(settings))
    return compare(trace, FULL.sequential(PAIRS), false_alarm=false_alarm)


def _simultaneous(settings: Settings, false_alarm: float) -> Comparison:
    full = FULL.posterior(PAIRS)
    centred = {
        name: scipy.stats.norm(solution, full[name].std())
        for name, solution in FULL.simultaneous(PAIRS).items()
    }
    return compare(FULL.sample(PAIRS, **asdict(settings)), centred, false_alarm=false_alarm)


CASES = [
    family_case("meng-full", "Meng, full: priors on alpha and beta", FULL, sleep, PAIRS),
    family_case(
        "meng-partial", "Meng, partial: a prior on alpha only, in one model", PARTIAL, sleep, PAIRS
    ),
    Case(
        name="meng-two-stage",
        title="Meng, partial: a prior on alpha only, in two stages",
        statement=f"{PARTIAL.statement()}\nalpha is learnt from x alone; beta maximises the "
        "likelihood at each draw.\nThe exact answer is the one-model posterior.",
        data=sleep,
        judge=_two_stage,
        any_sampler=False,
    ),
    Case(
        name="meng-sequential",
        title="Meng, sequential: alpha from x alone, then beta under its prior",
        statement=f"{FULL.statement()}\nz is not allowed to inform alpha (a cut).",
        data=sleep,
        judge=_sequential,
        any_sampler=False,
    ),
    Case(
        name="meng-simultaneous",
        title="Meng, simultaneous: its solution is the full posterior's mean",
        statement=f"{FULL.statement()}\nThe exact centres solve alpha = E(alpha | beta, data) and "
        "beta = E(beta | alpha, data)\ntogether. The draws are from the full model.",
        data=sleep,
        judge=_simultaneous,
    ),
]
