"""Learning curves: what an episode costs as a run goes on, and what a probe measured."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import jax
import numpy as np

from jaxssp._core._arguments import choice
from jaxssp._core._statistics import estimate
from jaxssp._rollout._result import CURVES, Result
from jaxssp.agents import Agent
from jaxssp.plot._canvas import axes, literal
from jaxssp.plot._curves import by_label, draw_band, legend_of
from jaxssp.plot._layout import finish

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Against = Literal["episodes", "steps"]

_WIDE_RANGE = 8  # Means that differ by this factor get a logarithmic axis.


def learning(
    results: Result | Mapping[str, Result],
    ax: Axes | None = None,
    *,
    curve: str = "cost",
    against: Against = "episodes",
    worst: bool = True,
    level: float = 0.95,
    legend: Sequence[str] | bool = True,
) -> Axes:
    """Draw the mean cost or length of an episode, with a band, and the worst seed as a thin line.

    Each point is the mean of the episodes since the one before, so fewer recorded points give a
    smoother curve. Failed seeds are left out, and the legend says how many.

    Args:
        results: One result, or several by label.
        ax: Where to draw; by default a new figure.
        curve: "cost" or "length"; or "pseudo_regret" or "regret".
        against: Against "steps", the mean ends where the first seed finishes.
        worst: Draw the seed with the highest total.
        level: The confidence of the band.
        legend: The text for each line, or False for none. By default, its label and its seeds.
    """
    results = by_label(results)
    values = [result.per_episode(curve) for result in results.values()]
    if curve == "length":
        for result in results.values():
            _steps_of(result)
    texts, title = legend_of(results, legend)
    ax, means = axes(ax), []
    for label, result, own in zip(texts or results, results.values(), values, strict=True):
        places, aligned = _aligned(result, own, against, holds_until_point=True)
        means.append(estimate(aligned, level))
        colour = draw_band(ax, places, means[-1], label)
        if worst and len(own) > 1:
            episodes = np.atleast_2d(result.episodes)[0]
            seed = (own @ np.diff(episodes, prepend=0)).argmax()
            ax.plot(places, aligned[seed], color=colour, linewidth=0.5, alpha=0.8)
    _scale_for(ax, [mean.mean for mean in means])
    ax.set_xlabel(against)
    shows_worst = worst and any(len(own) > 1 for own in values)
    note = f"mean, {level:.0%} band" + ("; thin: worst seed" if shows_worst else "")
    finish(ax, f"{CURVES.get(curve, curve)} of an episode", note, texts, title)
    return ax


def probe(
    results: Result | Mapping[str, Result],
    ax: Axes | None = None,
    *,
    name: str | None = None,
    against: Against = "episodes",
    level: float = 0.95,
    legend: Sequence[str] | bool = True,
) -> Axes:
    """Draw the mean of a number that a probe returned, with a band. A boolean gives a share.

    Where a seed's value is infinite or NaN, the mean has a gap, and a cross at the top marks it.

    Args:
        results: One result, or several by label.
        ax: Where to draw; by default a new figure.
        name: Which entry of the probe's pytree, if it has several: "excess", or "a/b" if nested.
        against: As for `learning`. Between two points a seed keeps its last value.
        level: The confidence of the band.
        legend: As for `learning`.
    """
    results = by_label(results)
    entries = [numbers_of(result) for result in results.values()]
    if not all(entries):
        raise ValueError("a result has no probe of one number: run with record=Record(probe=...)")
    if name is None and len(entries[0]) > 1:
        raise ValueError(
            f"the probe has several entries: pass name=, one of {', '.join(entries[0])}"
        )
    name = next(iter(entries[0])) if name is None else name
    values = [own[choice("entry of the probe", name, own)] for own in entries]
    texts, title = legend_of(results, legend)
    ax, means, has_gaps = axes(ax), [], False
    for number, (label, result) in enumerate(zip(texts or results, results.values(), strict=True)):
        own = np.atleast_2d(values[number]).astype(np.float64)[np.ravel(result.status) == 0]
        places, aligned = _aligned(result, own, against, holds_until_point=False)
        is_finite = np.isfinite(aligned)
        means.append(estimate(np.where(is_finite, aligned, np.nan), level))
        colour = draw_band(ax, places, means[-1], label)
        if len(gaps := places[~is_finite.all(axis=0)]):
            has_gaps, heights = True, np.full(len(gaps), 0.97 - 0.04 * number)
            ax.plot(gaps, heights, "x", color=colour, ms=3, transform=ax.get_xaxis_transform())
    if values[0].dtype != bool:
        _scale_for(ax, [mean.mean for mean in means])
    ax.set_xlabel(against)
    note = f"mean, {level:.0%} band" + ("; ×: not finite" if has_gaps else "")
    finish(ax, literal(name or "probe"), note, texts, title)
    return ax


def numbers_of(result: Result) -> dict[str, Any]:
    """The entries of a result's probe that are one number at each point, by name."""
    leaves = jax.tree.leaves_with_path(result.probes, lambda node: isinstance(node, Agent))
    return {
        jax.tree_util.keystr(where, simple=True, separator="/"): np.asarray(leaf)
        for where, leaf in leaves
        if not isinstance(leaf, Agent) and np.shape(leaf) == np.shape(result.cost)
    }


def _steps_of(result: Result) -> np.ndarray:
    steps = result._steps_of_complete_seeds()
    if np.isnan(steps).any():
        raise ValueError(
            "this result was begun before steps were recorded at each point: plot its cost against "
            "episodes, or compute it again"
        )
    return steps


def _aligned(
    result: Result, values: np.ndarray, against: str, *, holds_until_point: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Places on the x axis, and each complete seed's value at each.

    Seeds pass a point after different numbers of steps. A value holds over the steps up to its
    point, or else over those after it.
    """
    if choice("against", against, ("episodes", "steps")) == "episodes" or not len(values):
        return np.atleast_2d(result.episodes)[0], values
    steps = _steps_of(result)
    first = 0 if holds_until_point else steps[:, 0].max()
    places = np.unique(steps.mean(axis=0).clip(first, max(steps[:, -1].min(), first)))
    side: Any = "left" if holds_until_point else "right"
    points = [np.searchsorted(own, places, side) - (not holds_until_point) for own in steps]
    return places, np.take_along_axis(values, np.array(points), axis=1)


def _scale_for(ax: Axes, means: list[np.ndarray]) -> None:
    heights = np.concatenate(means)
    heights = heights[np.isfinite(heights)]
    if len(heights) and heights.min() > 0 and heights.max() > _WIDE_RANGE * heights.min():
        ax.set_yscale("log", nonpositive="clip")
        ax.set_ylim(bottom=max(ax.get_ylim()[0], 0.7 * heights.min()))
