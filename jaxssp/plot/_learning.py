"""Learning curves: what an episode costs as a run goes on, and what a probe measured."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import jax
import numpy as np

from jaxssp._core._arguments import choice
from jaxssp._rollout._result import CURVES, Result
from jaxssp.agents import Agent
from jaxssp.plot._canvas import axes, literal
from jaxssp.plot._curves import by_label, draw_seeds, finish_seeds, legend_of, mark_top, reached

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
    smoother curve. Failed seeds are drawn as far as they got, as by `regret`.

    Args:
        results: One result, or several by label.
        ax: Where to draw; by default a new figure.
        curve: "cost" or "length"; or "pseudo_regret" or "regret".
        against: The x axis. With "steps", the mean ends where the first seed finishes.
        worst: Draw the seed that failed soonest, or if none failed, the one with the highest total.
        level: The confidence of the band.
        legend: The text for each line, or False for none. By default, its label and its seeds.
    """
    results = by_label(results)
    values = [result.per_episode(curve) for result in results.values()]
    if curve == "length":
        for result in results.values():
            _steps_of(result)
    texts = legend_of(results, legend)
    ax, means = axes(ax), []
    for text, result, own in zip(texts, results.values(), values, strict=True):
        places, aligned, is_there = _aligned(result, own, against, holds_until_point=True)
        colour, mean = draw_seeds(ax, places, aligned, is_there, text, level)
        means.append(mean)
        if worst and len(own) > 1:
            totals = np.nan_to_num(own) @ np.diff(np.atleast_2d(result.episodes)[0], prepend=0)
            seed = np.lexsort((-totals, reached(result).sum(1), np.ravel(result.status) == 0))[0]
            ax.plot(places, aligned[seed], color=colour, linewidth=0.5, alpha=0.8)
    _scale_for(ax, means)
    ax.set_xlabel(against)
    shows_worst = worst and any(len(own) > 1 for own in values)
    note = f"mean, {level:.0%} band" + ("; thin: worst seed" if shows_worst else "")
    finish_seeds(ax, f"{CURVES.get(curve, curve)} of an episode", note, results, texts, legend)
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
    Failed seeds are drawn as far as they got, as by `regret`.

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
    texts = legend_of(results, legend)
    ax, means, has_gaps = axes(ax), [], False
    for text, result, own in zip(texts, results.values(), values, strict=True):
        places, aligned, is_there = _aligned(result, own, against, holds_until_point=False)
        is_finite = np.isfinite(aligned)
        finite = np.where(is_finite, aligned, np.nan)
        colour, mean = draw_seeds(ax, places, finite, is_there, text, level)
        means.append(mean)
        if len(gaps := places[(is_there & ~is_finite).any(axis=0)]):
            has_gaps = True
            mark_top(ax, gaps, "x", colour)
    if values[0].dtype != bool:
        _scale_for(ax, means)
    ax.set_xlabel(against)
    note = f"mean, {level:.0%} band" + ("; ×: not finite" if has_gaps else "")
    finish_seeds(ax, literal(name or "probe"), note, results, texts, legend)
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
    steps = result._steps_at_points()
    if np.isnan(steps[reached(result)]).any():
        raise ValueError(
            "this result was begun before steps were recorded at each point: plot its cost against "
            "episodes, or compute it again"
        )
    return steps


def _aligned(
    result: Result, values: np.ndarray, against: str, *, holds_until_point: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Put all seeds on one x axis: return its places, the seeds' values, and who reached each.

    Seeds pass a recorded point after different numbers of steps. With `holds_until_point`, a value
    holds over the steps up to its point, and otherwise over those after it. The value is NaN at a
    place that the seed did not reach.
    """
    places, is_there = np.atleast_2d(result.episodes)[0], reached(result)
    values = result._by_seed(values).astype(np.float64)
    if choice("against", against, ("episodes", "steps")) == "steps":
        steps, is_finished = _steps_of(result), is_there[:, -1]
        ends = np.where(is_there, steps, -1).max(axis=1)  # Each seed's last step with a value.
        if not holds_until_point:
            ends = np.where(is_there[:, 0], np.maximum(ends, np.ravel(result.steps)), -1)
        places = np.array([np.max(result.steps)])
        if is_there.any():
            first = 0 if holds_until_point else np.nanmax(steps[:, 0])
            last = ends[is_finished].min() if is_finished.any() else ends.max()
            usual = np.nanmean(steps[:, is_there.any(axis=0)], axis=0)
            places = np.unique(np.append(usual, last).clip(first, max(last, first)))
        side: Any = "left" if holds_until_point else "right"
        points = np.array([np.searchsorted(own, places, side) for own in steps])  # NaN sorts last.
        values = np.take_along_axis(values, points - (not holds_until_point), axis=1)
        is_there = is_finished[:, None] | (places <= ends[:, None])
    return places, np.where(is_there, values, np.nan), is_there


def _scale_for(ax: Axes, means: list[np.ndarray]) -> None:
    heights = np.concatenate(means)
    heights = heights[np.isfinite(heights)]
    if len(heights) and heights.min() > 0 and heights.max() > _WIDE_RANGE * heights.min():
        ax.set_yscale("log", nonpositive="clip")
        ax.set_ylim(bottom=max(ax.get_ylim()[0], 0.7 * heights.min()))
