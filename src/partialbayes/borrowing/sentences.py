"""A result in plain words."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from partialbayes.borrowing.adaptive import adaptive_rule
from partialbayes.borrowing.shrinkers import DATA_DRIVEN, NEGLIGIBLE_RHO
from partialbayes.core.results import format_number

if TYPE_CHECKING:
    from partialbayes.borrowing.result import Borrowing

CONFLICT = 0.05


def headline(result: Borrowing) -> str:
    estimates, prior = result.estimates, result.prior
    nuisance, target = estimates.names
    rows = f" in {estimates.beta.size:,} rows" if estimates.many else ""
    belief = f"mean {_listed(prior.alpha0)}"
    if prior.tau is not None:
        belief += f", sd {_listed(prior.tau)}"
    return (
        f"Estimates of {target}{rows}, with {100 * result.level:g}% intervals, "
        f"borrowing from a prior on {nuisance} ({belief})"
    )


def one_row(result: Borrowing) -> list[str]:
    notes = [*_data_driven(result), *_estimated(result)]
    if np.abs(result.estimates.rho).max() < NEGLIGIBLE_RHO:
        notes.append(
            "The two estimates are uncorrelated, so a prior on alpha gains nothing and risks "
            "nothing."
        )
    elif lead := _lead(result):
        notes.extend(_trade(result, lead))
    return [*notes, _conflict(result)]


def many_rows(result: Borrowing) -> list[str]:
    count = np.count_nonzero(result.conflict < CONFLICT)
    share = count / result.estimates.beta.size
    return [
        "row(i) gives one row's gains, break-evens and coverages.",
        f"The data conflict with the prior{' mean' * (result.prior.tau is None)} at the "
        f"{CONFLICT:.0%} level in {count:,} row(s), or {share:.1%}; if it is right, expect "
        f"{CONFLICT:.0%}.",
    ]


def _lead(result: Borrowing) -> str | None:
    """Choose the rule to speak of."""
    order = ("partial", "adaptive", *DATA_DRIVEN, "restricted", "full", "sequential")
    return next((rule for rule in order if rule in result.rules), None)


def _trade(result: Borrowing, rule: str) -> list[str]:
    row, estimates = result.table.loc[rule], result.estimates
    if row["worst_risk"] == 1:
        return [f"With so wide a prior, {rule} is the MLE: it gains nothing and risks nothing."]
    gain = f"At the prior mean, {rule} cuts the MLE's mean squared error by {row['max_gain']:.1%}"
    if result.prior.tau is not None:
        word = "gain" if row["gain"] >= 0 else "loss"
        gain += f"; averaged over the prior, the {word} is {abs(row['gain']):.1%}"
    if np.isinf(row["worst_risk"]):
        worst = "its error grows without bound and its interval covers less and less"
    else:
        worst = f"its mean squared error is at most {row['worst_risk']:.3g} times the MLE's"
    if np.isnan(row["break_even"]):
        return [f"{gain}.", f"Far from either prior, {worst}."]
    even = format_number(row["break_even"])
    if estimates.nuisances == 1:
        within = f"alpha is within {even} of {_listed(result.prior.alpha0, estimates.alpha_se)}"
    else:
        within = f"alpha is within {even} standard errors (Mahalanobis) of its prior mean"
    return [f"{gain}.", f"It beats the MLE while {within}: the break-even. Beyond that, {worst}."]


def _data_driven(result: Borrowing) -> list[str]:
    rules = [rule for rule in result.rules if rule in DATA_DRIVEN]
    if not rules or abs(result.estimates.rho) < NEGLIGIBLE_RHO:
        return []
    widths = result.table.loc[rules, "width"]
    span = " to ".join(dict.fromkeys(f"{width:.2f}" for width in (widths.min(), widths.max())))
    notes = [
        "Data-driven rules improve the estimate, not the interval: to cover at every alpha it is "
        f"{span} times as wide as the MLE's."
    ]
    if "adaptive" in rules:
        regret = adaptive_rule(float(result.estimates.rho)).worst_regret
        notes[0] += f" The adaptive rule's risk is at most {regret:.3f} times an oracle's."
    return notes


def _estimated(result: Borrowing) -> list[str]:
    df = result.estimates.df
    if np.isinf(df):
        return []
    return [
        f"The covariance is estimated on {df:g} degrees of freedom. Intervals and coverages allow "
        "for that; standard errors, gains and risks take it as known."
    ]


def _conflict(result: Borrowing) -> str:
    estimates, chance = result.estimates, result.conflict
    verdict = "conflict" if chance < CONFLICT else "do not conflict"
    claim = "the prior mean" if result.prior.tau is None else "the prior"
    p = "p < 0.0001" if chance < 1e-4 else f"p = {chance:.2g}"
    return (
        f"The data {verdict} with {claim} ({p}): alpha is estimated at "
        f"{_listed(estimates.alpha, estimates.alpha_se)} (se {_listed(estimates.alpha_se)})."
    )


def _listed(values: Any, resolution: Any = np.inf) -> str:
    flat = np.ravel(values)
    if flat.min() == flat.max():
        flat = flat[:1]
    if len(flat) > 6:
        return f"{format_number(flat.min())} to {format_number(flat.max())}"
    return ", ".join(format_number(value, np.min(resolution)) for value in flat)
