"""Pictures of results. Each function takes and returns a matplotlib Axes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from jaxssp._result import CURVES, Result, curve_name
from jaxssp._statistics import estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["regret"]


def regret(
    results: Result | Mapping[str, Result],
    ax: Axes | None = None,
    *,
    curve: str | None = None,
    loglog: bool = False,
    level: float = 0.95,
) -> Axes:
    """Draw the mean over seeds, with a confidence band, against the number of episodes.

    Failed seeds are left out, and the legend says how many.

    Args:
        results: One result, or several by label.
        ax: Where to draw; by default a new figure.
        curve: "pseudo_regret", "regret" or "cost"; by default the first that all results have.
        loglog: Use logarithmic axes, on which a power of K is a straight line.
        level: The confidence of the band.
    """
    if isinstance(results, Result):
        results = {str(results.settings.get("agent")): results}
    if not results:
        raise ValueError("there are no results to plot")
    names = {curve_name(result, curve) for result in results.values()}
    curve = names.pop() if len(names) == 1 else "cost"
    means = {label: estimate(result.completed(curve), level) for label, result in results.items()}

    ax = _axes(ax)
    for (label, result), mean in zip(results.items(), means.values(), strict=True):
        episodes = np.atleast_2d(result.episodes)[0]
        failed = np.count_nonzero(result.status)
        note = f"{mean.count:,} seed{'s' * (mean.count != 1)}"
        note += f"; {failed:,} failed and left out" if failed else ""
        marker = "o" if len(episodes) == 1 else None
        (line,) = ax.plot(episodes, mean.mean, marker=marker, label=_literal(f"{label} ({note})"))
        ax.fill_between(episodes, mean.low, mean.high, color=line.get_color(), alpha=0.25, lw=0)
    if loglog:
        ax.set_xscale("log")
        ax.set_yscale("log", nonpositive="mask")
    ax.set(xlabel="episodes", ylabel=f"{CURVES[curve]} (mean, {level:.0%} band)")
    ax.grid(alpha=0.3)
    ax.legend()
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _literal(text: str) -> str:
    """A user's text, safe from mathtext and from legends that hide a leading underscore."""
    return ("\u200b" if text.startswith("_") else "") + text.replace("$", r"\$")
