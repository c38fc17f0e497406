"""Values, policies and visits on a plane through a problem's states."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxssp._core._identity import has_own_code
from jaxssp._core._tracing import tracing_as
from jaxssp._rollout._result import Result
from jaxssp.agents import Agent, Frozen
from jaxssp.envs import Env, FiniteEnv
from jaxssp.envs._families._gridworld import MOVES
from jaxssp.envs._goals._finite import FiniteGoalEnv
from jaxssp.envs._goals._problem import GoalEnv
from jaxssp.envs._values._solved import solve
from jaxssp.plot._canvas import axes, literal
from jaxssp.plot._layout import fit_lettering, set_title
from jaxssp.plot._plane import Plane, plane_of, taken

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage


def _show(plane: Plane, ax: Axes, image: np.ndarray, **style: Any) -> AxesImage:
    if (canvas := plane.canvas) and not plane.are_moves:
        style |= {"extent": np.column_stack([canvas.low, canvas.high]).ravel(), "aspect": "auto"}
    return ax.imshow(image, interpolation="nearest", **style)


def _draw_background(plane: Plane, ax: Axes | None, title: str) -> Axes:
    """Draw the walls, the goal and the title."""
    ax = axes(ax)
    ground = np.where(plane.goal, 0.0, np.where(plane.shown, 0.1, 0.8))
    _show(plane, ax, ground, cmap="Greys", vmin=0, vmax=1)
    if plane.canvas and not plane.are_moves:
        across, up = plane.canvas.axes or ("", "")
        ax.set(xlabel=across, ylabel=up)
    else:
        rows, columns = np.nonzero(plane.goal)
        ax.scatter(columns, rows, marker="*", color="tab:red", s=min(200, 1000 / len(ground)))
        ax.set(xticks=[], yticks=[])
    set_title(ax, title)
    fit_lettering(ax)
    return ax


def _paint(plane: Plane, ax: Axes, numbers: Any, **style: Any) -> Any:
    image = np.full(plane.shown.shape, np.nan)
    image[plane.shown] = numbers
    shown = _show(plane, ax, image, **style)
    colorbar = ax.figure.colorbar(shown, ax=ax, shrink=0.7)
    fit_lettering(ax, colorbar.ax)
    return colorbar


def _memory(agent: Agent | None, result: Result | None) -> Any:
    if isinstance(agent, Frozen):
        return None
    if agent is None or result is None:
        raise ValueError("a picture of what was learned needs agent and result, or a frozen agent")
    if np.ndim(result.status):
        raise ValueError("a picture shows one seed: pass result.take(0)")
    return result.agent_state


def _needed(env: Env, goal: Any) -> Any:
    if isinstance(env, GoalEnv) and goal is None:
        raise ValueError("this problem has many goals: pass goal=, the one to draw for")
    return goal


def _optimal(env: Env, states: Any, what: str) -> np.ndarray:
    """V* or an optimal action, for `what` "values" or "policy"."""
    if isinstance(env, FiniteEnv):
        return getattr(solve(env), what)[states]
    found = None
    if (reference := env.reference) is not None:
        read = reference._value if what == "values" else reference.action
        found = jax.vmap(functools.partial(read, env.space))(states)
    if found is None:
        raise ValueError("this problem's optimum is not known: pass agent= and result=")
    return np.asarray(found)


def values(
    env: Env,
    ax: Axes | None = None,
    *,
    values: Any = None,
    agent: Agent | None = None,
    result: Result | None = None,
    where: Any = None,
    plane: tuple[int, int] | None = None,
    through: Any = None,
    goal: Any = None,
) -> Axes:
    """Draw V*, or what `agent` has learned in one seed's `result`, or a finite problem's `values`.

    A learned value is the least of `agent.q_values` after a fresh plan, or 0 if that is less. It
    includes the bonus, so it is low where the agent has not been.

    Args:
        env: A problem with a map or with states of numbers, or a finite one with `where`.
        ax: Where to draw; by default a new figure.
        values: [S] numbers to draw.
        agent: The learner, or a frozen agent.
        result: The learner's run, with the final state.
        where: For a finite problem, [S, 2]: each state's row and column. Otherwise the corners
            (low, high) of the picture; by default the problem's own, or those of the states seen.
        plane: The two coordinates that vary; by default the first two. They run across and up, or
            on a finite problem down and across.
        through: A point that gives the other coordinates; by default a start.
        goal: On a problem with many goals, the one to draw for.
    """
    image = plane_of(env, where, result, plane, through, _needed(env, goal))
    if values is not None:
        is_finite = isinstance(env, FiniteEnv | FiniteGoalEnv)
        expected = (env.num_states if is_finite else int(image.shown.sum()),)  # type: ignore[attr-defined]
        if np.shape(values) != expected:
            raise ValueError(f"values must have shape {expected}, not {np.shape(values)}")
        title, numbers = "value", np.asarray(values)
        if is_finite:
            numbers = numbers[image.states if goal is None else image.states["state"]]
    elif agent is None and result is None:
        title, numbers = "optimal value", _optimal(env, image.states, "values")
    else:
        memory = _memory(agent, result)
        with tracing_as(object() if has_own_code((agent, env.space)) else None):
            read = jax.jit(type(agent).fresh_q_values)  # type: ignore[union-attr]
            q_values = read(agent, env.space, memory, image.states)
        title, numbers = "learned value", np.maximum(np.min(q_values, axis=1), 0)
    ax = _draw_background(image, ax, title)
    _paint(image, ax, numbers)
    return ax


def policy(
    env: Env,
    ax: Axes | None = None,
    *,
    agent: Agent | None = None,
    result: Result | None = None,
    where: Any = None,
    plane: tuple[int, int] | None = None,
    through: Any = None,
    goal: Any = None,
) -> Axes:
    """Draw the optimal policy, or what `agent` has learned in one seed's `result`.

    Moves are arrows, and other actions are colours. The arguments are those of `values`.
    """
    image = plane_of(env, where, result, plane, through, _needed(env, goal))
    if agent is None and result is None:
        title, actions = "optimal policy", _optimal(env, image.states, "policy")
    else:
        memory, choose = _memory(agent, result), jax.jit(agent.policy)  # type: ignore[union-attr]
        title, actions = "learned policy", np.asarray(choose(env.space, memory, image.states))
    ax = _draw_background(image, ax, title)
    if image.are_moves:
        down, right = (MOVES[actions] if actions.ndim == 1 else actions @ MOVES).T
        rows, columns = np.nonzero(image.shown)
        ax.quiver(
            columns, rows, right, down, angles="xy", scale_units="xy", scale=1.5, pivot="middle"
        )
        return ax
    from matplotlib import colormaps

    count, names = env.num_actions, image.canvas and image.canvas.actions
    actions = actions if actions.ndim == 1 else actions.argmax(axis=1)
    colours = colormaps["cividis"].resampled(count)
    bar = _paint(image, ax, actions, cmap=colours, vmin=-0.5, vmax=count - 0.5)
    bar.set_ticks(range(count), labels=[literal(str(name)) for name in names or range(count)])
    return ax


def visits(
    env: Env,
    result: Result,
    ax: Axes | None = None,
    *,
    where: Any = None,
    plane: tuple[int, int] | None = None,
) -> Axes:
    """Draw how often each place was visited in the trajectories of `result`, on a log scale.

    Continuous states are projected on `plane`. Of a finite problem's, only those in it count.
    """
    image = plane_of(env, where, result, plane)
    places = image.locate(taken(result.trajectory, "state"))
    counts = np.bincount(places, minlength=image.shown.size).reshape(image.shown.shape)
    ax = _draw_background(image, ax, "visits")
    _paint(image, ax, counts[image.shown], norm="log")
    return ax
