"""``partialbayes borrow``: one sub-command for each way of coming by estimates."""

import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable

import numpy as np
import pandas as pd

from partialbayes.borrowing import RULES, Borrowing, Estimates, borrow, choose_tau
from partialbayes.cli import options
from partialbayes.cli.output import OutputFolder
from partialbayes.cli.tables import open_table
from partialbayes.core.inputs import Array

_TWO = {
    "robust": "the robust estimate",
    "robust_se": "its standard error",
    "efficient": "the efficient estimate, which may be biased",
    "efficient_se": "its standard error",
    "cov": "the covariance of the two",
}
_PLAIN = {
    "alpha": "the nuisance's estimate",
    "alpha_se": "its standard error",
    "beta": "the target's estimate",
    "beta_se": "its standard error",
    "rho": "the correlation of the two",
}
_FAMILIES = ("gaussian", "binomial", "poisson")
_INTERCEPT = "(intercept)"


def configure(parser: ArgumentParser) -> None:
    sources = parser.add_subparsers(required=True, metavar="SOURCE")
    for name, summary, add, read in (
        ("pairs", "paired measurements in a table", _add_pairs, _pairs),
        ("two", "a robust and an efficient estimate", _add_two, _two),
        ("case-control", "gene-by-environment counts", _add_case_control, _case_control),
        ("regression", "a regression or GLM on a table", _add_regression, _regression),
        ("estimates", "estimates and their covariance", _add_estimates, _estimates),
        ("many", "a table with one set of estimates in each row", _add_many, _many),
    ):
        source = sources.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add(source)
        _add_prior(source)
        options.add_output(source, "borrow.csv and borrow.png")
        source.set_defaults(read=read)


def run(args: Namespace) -> Borrowing:
    folder = OutputFolder(args.out, ["borrow.csv", "borrow.png"]) if args.out else None
    read: Callable[[Namespace], Estimates] = args.read
    estimates, tau = read(args), args.tau
    if args.bound is not None:
        # The minimax choice does not depend on the standard error.
        tau = [choose_tau(bound, se=1.0) for bound in args.bound]
    result = borrow(
        estimates,
        tau,
        zeta=args.zeta,
        rules=args.rules,
        alpha0=args.alpha0,
        beta0=args.beta0,
        prior_cov=_square("--prior-cov", args.prior_cov, estimates.nuisances),
        level=args.level,
    )
    if folder:
        folder.write({"borrow.csv": result.table, "borrow.png": result.plot()})
    return result


def _add_prior(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("the priors and the rules")
    spread = group.add_mutually_exclusive_group()
    for flag, words in (
        ("--tau", "the prior sd of alpha: 0 to inf; the data-driven rules need none"),
        ("--bound", "alpha is within this of its prior mean: use the minimax tau"),
        ("--prior-cov", "the prior covariance of several nuisances, row by row"),
    ):
        spread.add_argument(flag, type=float, nargs="+", metavar="X", help=words)
    group.add_argument(
        "--alpha0", type=float, nargs="+", default=0.0, metavar="X", help="alpha's prior mean (0)"
    )
    group.add_argument("--zeta", type=float, help="the prior sd of beta, for sequential and full")
    group.add_argument("--beta0", type=float, default=0.0, help="beta's prior mean (0)")
    group.add_argument("--rules", nargs="+", choices=RULES, metavar="RULE", help=", ".join(RULES))
    group.add_argument("--level", type=float, default=0.95, help="of the intervals (0.95)")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _square(flag: str, numbers: list[float] | None, size: int) -> Array | None:
    if numbers is None:
        return None
    if len(numbers) != size**2:
        raise ValueError(
            f"{flag} must list a {size} x {size} matrix row by row: got {len(numbers)} number(s)"
        )
    return np.reshape(numbers, (size, size))


def _frame(args: Namespace, columns: list[str]) -> pd.DataFrame:
    if len(set(columns)) < len(columns):
        raise ValueError(f"each column can have only one role: got {', '.join(columns)}")
    table = open_table(args, columns)
    return pd.DataFrame({name: table.numbers(name) for name in columns})


def _add_pairs(parser: ArgumentParser) -> None:
    options.add_table(parser)
    parser.add_argument("--x", required=True, nargs="+", help="the column(s) whose mean is alpha")
    parser.add_argument("--z", required=True, help="the column whose mean is beta, the target")
    parser.add_argument(
        "--cov", type=float, nargs="+", metavar="X", help="one pair's covariance, if known, by rows"
    )


def _pairs(args: Namespace) -> Estimates:
    data = _frame(args, [*args.x, args.z])
    return Estimates.from_pairs(
        data[args.x], data[args.z], _square("--cov", args.cov, len(args.x) + 1)
    )


def _add_two(parser: ArgumentParser) -> None:
    for name, words in _TWO.items():
        parser.add_argument(_flag(name), type=float, required=True, metavar="X", help=words)


def _two(args: Namespace) -> Estimates:
    return Estimates.from_two(**{name: getattr(args, name) for name in _TWO})


def _add_case_control(parser: ArgumentParser) -> None:
    cells = ("G0E0", "G0E1", "G1E0", "G1E1")
    for flag in ("--cases", "--controls"):
        parser.add_argument(
            flag, type=float, nargs=4, required=True, metavar=cells, help="counts by gene, exposure"
        )
    parser.add_argument("--correction", type=float, default=0.0, help="added to every cell (0)")


def _case_control(args: Namespace) -> Estimates:
    cases, controls = np.reshape([args.cases, args.controls], (2, 2, 2))
    return Estimates.from_case_control(cases, controls, correction=args.correction)


def _add_regression(parser: ArgumentParser) -> None:
    options.add_table(parser)
    parser.add_argument("--y", required=True, help="the response's column")
    parser.add_argument("--target", required=True, help="the column whose coefficient is beta")
    parser.add_argument("--nuisance", required=True, nargs="+", help="columns that get the prior")
    parser.add_argument("--adjust", nargs="+", default=[], help="further columns, with no prior")
    parser.add_argument("--family", choices=_FAMILIES, default="gaussian", help="(gaussian)")


def _regression(args: Namespace) -> Estimates:
    try:
        from statsmodels.genmod import families
        from statsmodels.genmod.generalized_linear_model import GLM
        from statsmodels.regression.linear_model import OLS
        from statsmodels.tools.sm_exceptions import ModelWarning, PerfectSeparationWarning
    except ImportError:
        raise ValueError("borrow regression needs statsmodels: pip install statsmodels") from None

    design = _frame(args, [args.y, args.target, *args.nuisance, *args.adjust])
    y = design.pop(args.y)
    if len(y) <= design.shape[1] + 1 or y.nunique() == 1:
        raise ValueError(f"column {args.y!r} must vary, and have more rows than coefficients")
    allowed = {"binomial": y.isin([0, 1]), "poisson": (y >= 0) & (y % 1 == 0)}.get(args.family)
    if allowed is not None and not allowed.all():
        kind = "0 or 1" if args.family == "binomial" else "counts"
        raise ValueError(f"column {args.y!r} must hold {kind}: got {y[~allowed].iloc[0]:g}")
    design -= design.mean()  # changes only the intercept, and keeps the digits of years and dates
    design[_INTERCEPT] = 1.0
    with warnings.catch_warnings(action="ignore", category=ModelWarning):  # from_regression checks
        warnings.simplefilter("error", PerfectSeparationWarning)
        try:
            if args.family == "gaussian":
                fit = OLS(y, design).fit()
            else:
                fit = GLM(y, design, family=getattr(families, args.family.title())()).fit()
        except PerfectSeparationWarning:
            raise ValueError(
                f"the columns predict {args.y!r} perfectly, so the fit has no maximum: drop one"
            ) from None
    return Estimates.from_regression(fit, target=args.target, nuisance=args.nuisance)


def _add_estimates(parser: ArgumentParser) -> None:
    parser.add_argument("--alpha", type=float, nargs="+", required=True, help=_PLAIN["alpha"])
    parser.add_argument("--beta", type=float, required=True, help=_PLAIN["beta"])
    words = "their covariance, row by row, ordered (alpha..., beta)"
    parser.add_argument("--cov", type=float, nargs="+", required=True, metavar="X", help=words)
    parser.add_argument("--df", type=float, default=np.inf, help="if its scale is estimated")


def _estimates(args: Namespace) -> Estimates:
    cov = _square("--cov", args.cov, len(args.alpha) + 1)
    return Estimates(args.alpha, args.beta, cov, df=args.df)


def _add_many(parser: ArgumentParser) -> None:
    options.add_table(parser)
    parser.add_argument("--label", metavar="COLUMN", help="names the rows")
    for title, names in (("either these columns", _PLAIN), ("or these", _TWO)):
        group = parser.add_argument_group(title)
        for name, words in names.items():
            group.add_argument(_flag(name), metavar="COLUMN", help=words)


def _many(args: Namespace) -> Estimates:
    given = {name: column for name in _PLAIN | _TWO if (column := getattr(args, name)) is not None}
    if given.keys() not in (_PLAIN.keys(), _TWO.keys()):
        forms = (" ".join(map(_flag, names)) for names in (_PLAIN, _TWO))
        raise ValueError(f"name a column for each of {', or else for each of '.join(forms)}")
    table = open_table(args, [*given.values(), *filter(None, [args.label])])
    values = {name: table.numbers(column) for name, column in given.items()}
    build = Estimates.from_two if "robust" in given else Estimates.from_standard_errors
    try:
        estimates = build(**values)
    except ValueError as error:
        raise ValueError(f"{error} ([0] is the first row below the header)") from None
    if args.label:
        estimates.index = pd.Index(table.labels(args.label), name=args.label)
    return estimates
