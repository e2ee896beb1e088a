"""Tables of draws, with a row for each scalar element."""

import pandas as pd
import xarray as xr

from partialbayes.core.summaries import summary_table
from partialbayes.modular.split import Split


def shown_names(split: Split, posterior: xr.Dataset) -> list[str]:
    """Order a trace's variables: the targets, the nuisance, and then the Deterministics."""
    return list(dict.fromkeys([*split.targets, *split.nuisance, *map(str, posterior)]))


def summarise(posterior: xr.Dataset, level: float) -> pd.DataFrame:
    """Return each element's mean, sd, equal-tailed interval, and the mean's Monte Carlo error."""
    table = summary_table(posterior, level=level).rename(columns={"mean": "estimate", "sd": "se"})
    return table[["estimate", "se", "lower", "upper", "mcse"]]
