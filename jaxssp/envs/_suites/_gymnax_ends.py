"""The ends of a gymnax environment: which are only time-outs, and whether the rest look like goals.

Random walks stand in for a table of transitions.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._arguments import MAX_INT32
from jaxssp._core._tree import select
from jaxssp.envs._spaces import State

_WALKS, _STEPS = 256, 1024
_LONGEST_HABIT = 32  # The mean number of steps for which the steadiest walk repeats an action.
_LATE = 2**30  # A time past any deadline, but short of the lifted time limit.
_MARGIN = 1.5  # Ends may differ by so many times the range of the other steps' rewards.


@dataclasses.dataclass(frozen=True)
class Walks:
    """What random walks met. Each array has an entry for each step."""

    rewards: np.ndarray
    costs: np.ndarray
    lengths: np.ndarray  # The steps of the episode so far, with this one.
    ended: np.ndarray
    ended_early: np.ndarray  # The step would have ended the episode with the clock at 0.
    ended_late: np.ndarray  # Likewise, with the clock far ahead.

    def doubt(self) -> str | None:
        """A reason to think that some ends are not goals, or None. Some walk must have ended."""
        ends, steps = self.rewards[self.ended], self.rewards[~self.ended]
        by_clock = self.lengths[self.ended & ~self.ended_early]
        if steps.size and (self.ended_late.all() or len(np.unique(by_clock)) == 1):
            return "a clock ends its episodes"
        if not steps.size:
            return "each of its episodes ends after one step"
        if np.ptp(ends) > self._margin():
            return (
                f"its ends have rewards from {ends.min():g} to {ends.max():g}, so some seem to be "
                "failures"
            )
        if ends.max() < steps.min() - self._margin():
            return f"the ends that were met have the reward {ends.max():g}, less than any step"
        if steps.min() >= 0 and ends.max() <= steps.max():
            return "its rewards do not favour the ends that were met, so they seem to be failures"
        if np.ptp(self.lengths[self.ended]) == 0:
            return f"each of its episodes ends after {self.lengths.max()} steps, as by a clock"
        return None

    def usual_end_rewards(self) -> tuple[float, float]:
        """The range of the rewards at the ends that the walks met, widened by a margin."""
        ends = self.rewards[self.ended]
        return float(ends.min() - self._margin()), float(ends.max() + self._margin())

    def _margin(self) -> float:
        rounding = 1e-5 * np.abs(self.rewards).max()
        return float(_MARGIN * np.ptp(self.rewards[~self.ended]) + rounding)


def walk(
    reset: Callable[[Array], State],
    advance: Callable[[Array, State, Array], tuple[State, Array, Array]],
    cost: Callable[[Array], Array],
    num_actions: int,
) -> Walks:
    """Run random walks, and record each step's reward, cost and whether it ended the episode.

    Some walks draw each action afresh. Others repeat an action for a while, and so get further.
    """

    def one_walk(key: Array, habit: Array) -> tuple[Array, ...]:
        def step(carry: tuple[State, Array, Array], key: Array) -> tuple[Any, tuple[Array, ...]]:
            state, action, length = carry
            changing, choosing, moving, restarting = jax.random.split(key, 4)
            drawn = jax.random.randint(choosing, (), 0, num_actions, jnp.int32)
            action = jnp.where(jax.random.uniform(changing) * habit < 1, drawn, action)
            moved, reward, _ = advance(moving, state, action)
            ended = moved["ended"]
            early, late = (advance(moving, _at(t, state), action)[0]["ended"] for t in (0, _LATE))
            following = select(ended, reset(restarting), moved), action, (length + 1) * ~ended
            return following, (reward, cost(reward), length + 1, ended, early, late)

        starting, stepping = jax.random.split(key)
        first = reset(starting), jnp.int32(0), jnp.int32(0)
        return jax.lax.scan(step, first, jax.random.split(stepping, _STEPS))[1]

    keys = jax.random.split(jax.random.key(0), _WALKS)
    habits = np.maximum(np.geomspace(1 / _LONGEST_HABIT, _LONGEST_HABIT, _WALKS), 1)
    rewards, *rest = (np.ravel(x) for x in jax.jit(jax.vmap(one_walk))(keys, habits))
    return Walks(rewards.astype(np.float64), *rest)


def step_without_limit(env: Any, params: Any) -> Callable[[Array, Any, Array], Any]:
    """gymnax's `step_env(key, inner, action)`, in which `max_steps_in_episode` ends no episode.

    Observations, rewards and dynamics may read that limit, so `params` stay as they are. gymnax's
    own environments test the limit outside `step_env`, and need nothing more. If an environment's
    `done` compiles differently under another limit, each step is repeated to detect time-outs.
    """

    def step(params: Any, key: Array, inner: Any, action: Array) -> Any:
        return env.step_env(key, inner, action, params)

    def program_of_ends(params: Any) -> str:
        ends = jax.jit(lambda *given: step(params, *given)[3])
        return ends.lower(key, inner, jnp.int32(0)).as_text()

    if hasattr(params, "max_steps_in_episode"):
        endless = dataclasses.replace(params, max_steps_in_episode=MAX_INT32)
        key = jax.random.key(0)
        inner = jax.eval_shape(lambda key: env.reset_env(key, params)[1], key)
        if program_of_ends(params) != program_of_ends(endless):
            return functools.partial(_ignoring_time_outs, step, params, endless)
    return functools.partial(step, params)


def _ignoring_time_outs(
    step: Callable[..., Any], params: Any, endless: Any, key: Array, inner: Any, action: Array
) -> Any:
    """A step under `params`, whose end is dropped if the time limit alone caused it.

    That is so if the step would have ended neither under the `endless` parameters, nor with the
    clock held short of the limit. Either trial alone could miss a true end: the first where
    dynamics read the limit, and the second where they read the clock. A state may record a
    time-out, so its booleans are then the first trial's.
    """
    observation, moved, reward, ended, info = step(params, key, inner, action)
    _, unlimited, _, is_true_end, _ = step(endless, key, inner, action)
    if _has_clock(inner):
        time = jnp.minimum(inner.time, params.max_steps_in_episode - 2)
        held = inner.replace(time=jnp.full_like(inner.time, time))
        is_true_end = jnp.logical_or(is_true_end, step(params, key, held, action)[3])
    is_time_out = jnp.logical_and(ended, jnp.logical_not(is_true_end))

    def unrecorded(own: Any, other: Any) -> Any:
        return jnp.where(is_time_out, other, own) if jax.typeof(own).dtype == bool else own

    moved = jax.tree.map(unrecorded, moved, unlimited)
    return observation, moved, reward, jnp.logical_and(ended, is_true_end), info


def _has_clock(inner: Any) -> bool:
    return hasattr(inner, "time") and hasattr(inner, "replace")


def _at(time: int, state: State) -> State:
    """`state` with another time on its clock, if it has gymnax's."""
    inner = state["inner"]
    if not _has_clock(inner):
        return state
    return state | {"inner": inner.replace(time=jnp.full_like(inner.time, time))}
