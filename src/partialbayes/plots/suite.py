"""The suite at a glance."""

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from partialbayes.plots.style import COLOURS, styled


@styled
def speed_plot(table: pd.DataFrame) -> Figure:
    """Draw ESS per second by case and sampler; a hollow mark did not pass."""
    table = table.dropna(subset="ess_per_second").reset_index()
    cases = list(dict.fromkeys(table["case"]))
    figure, axes = plt.subplots(figsize=(7, 1.4 + 0.27 * len(cases)))
    for index, (sampler, rows) in enumerate(table.groupby("sampler", sort=False)):
        colour = COLOURS[index]
        axes.scatter(
            rows["ess_per_second"],
            rows["case"].map(cases.index),
            marker="os^D"[index],
            edgecolors=colour,
            facecolors=[colour if verdict == "pass" else "none" for verdict in rows["verdict"]],
            label=sampler,
        )
    axes.set_yticks(range(len(cases)), cases)
    axes.set(xscale="log", xlabel="effective draws per second (hollow: did not pass)")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.set_minor_formatter("")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=4)
    return figure
