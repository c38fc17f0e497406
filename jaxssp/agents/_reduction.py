"""The reduction from a stochastic shortest path problem to a finite-horizon one."""

import abc
import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._arguments import integer, positive, real
from jaxssp._core._identity import has_own_code
from jaxssp._core._status import Status
from jaxssp._core._tree import Scalar, pytree, pytree_around_users_code, static
from jaxssp.agents._base import Agent, AgentOrLearner, Memory, Transition
from jaxssp.agents._goals._by_goal import ByGoal, has_copies_for_goals
from jaxssp.agents._settings import Configured, refuse_stale, setting
from jaxssp.agents._storage import Storage
from jaxssp.agents.blocks import Rule, first_failure
from jaxssp.envs._spaces import FiniteSpace, Space, State

T = TypeVar("T")

MAX_HORIZON = 2**22


@pytree
class Interval:
    """The finite-horizon problem that a learner is asked to plan for."""

    horizon: Array  # [] int32 H
    terminal_cost: Array  # [] Paid after H steps, away from the goal.
    number: Array  # [] int32: m, counted from 1.
    capacity: int = static()  # A static bound on H, for sizing arrays.


class Learner(AgentOrLearner, abc.ABC):
    """A finite-horizon learner whose layers share one model. It is a frozen dataclass pytree."""

    @abc.abstractmethod
    def init(self, space: Space, capacity: int) -> Memory:
        """The memory before any step, with room for `capacity` layers."""

    @abc.abstractmethod
    def plan(self, space: Space, memory: Memory, key: Array, interval: Interval) -> Memory:
        """Compute a policy for every layer."""

    @abc.abstractmethod
    def act(self, space: Space, memory: Memory, state: State, steps_left: Array) -> Array:
        """Choose an action in layer h, where `steps_left` is H − h + 1."""

    @abc.abstractmethod
    def observe(self, space: Space, memory: Memory, step: Transition) -> tuple[Memory, Array]:
        """Record a step, and say whether the next interval needs a new plan."""

    def frozen_rule(self, memory: Memory, steps_left: Array, bonus: bool) -> Rule | None:
        """The `blocks.Rule` that plays the layer with `steps_left`, for `Agent.frozen` to keep.

        `memory` has just been planned, and `bonus` is as in `Agent.frozen_rule`. Return None, as
        the default does, to get that method's default rule. With one-hot features, this is not
        called: the policy is kept as a table.
        """
        return None

    def q_values(self, space: Space, memory: Memory, state: State, steps_left: Array) -> Array:
        """As `Agent.q_values`, in one layer."""
        raise NotImplementedError(f"{type(self).__name__} keeps no Q-values")


@pytree
class _Clock:
    learner: Memory
    layer: Array  # [] int32: steps taken in this interval.
    intervals: Array  # [] int32: intervals that have ended.
    missed: Array  # [] int32: those that ended away from the goal.


@pytree_around_users_code
class FiniteHorizon(Agent):
    """A learner, run in intervals. See `finite_horizon`."""

    learner: Learner
    name: str = static()
    horizon: Scalar = setting(functools.partial(integer, high=MAX_HORIZON))
    terminal_cost: Scalar = setting(real)
    max_horizon: int = setting(functools.partial(integer, high=MAX_HORIZON), static=True)

    def _consequences(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        if "b_star" not in changes or has_own_code(self.learner):
            return {}
        if self.name == "lsvi-ucb-gap":
            refuse_stale(changes, "b_star", "horizon")
        before = self.learner.settings()["b_star"]
        if not isinstance(before, jax.core.Tracer) and not np.all(before):
            refuse_stale(changes, "b_star", "terminal_cost")
        if "terminal_cost" in changes:
            return {}
        return {"terminal_cost": self.terminal_cost / before * changes["b_star"]}

    @property
    def max_cpu_lanes(self) -> int:  # type: ignore[override]
        return self.learner.max_cpu_lanes

    @property
    def skips_padding(self) -> bool:  # type: ignore[override]
        return self.learner.skips_padding

    def _for_goals(self, space: Space) -> Agent:
        learner = self.learner
        fits = learner.serves_all_goals if isinstance(learner, Storage) else has_copies_for_goals
        return ByGoal(self) if fits(space) and not has_own_code(learner) else self

    def init(self, space: Space) -> _Clock:
        zero = jnp.int32(0)
        return _Clock(self.learner.init(space, self.max_horizon), zero, zero, zero)

    def plan(self, space: Space, memory: _Clock, key: Array, state: State) -> _Clock:
        horizon = jnp.asarray(self.horizon, jnp.int32)
        interval = Interval(horizon, self.terminal_cost, memory.intervals + 1, self.max_horizon)
        learner = self.learner.plan(space, memory.learner, key, interval)
        return dataclasses.replace(memory, learner=learner, layer=jnp.int32(0))

    def act(self, space: Space, memory: _Clock, key: Array, state: State) -> Array:
        return self.learner.act(space, memory.learner, state, self._steps_left(memory))

    def q_values(self, space: Space, memory: _Clock, state: State) -> Array:
        return self.learner.q_values(space, memory.learner, state, self._steps_left(memory))

    def frozen_rule(self, space: Space, memory: _Clock, bonus: bool) -> Rule:
        """The rule of a fresh plan's first layer, which has the whole horizon ahead."""
        planned = self.planned(space, memory)
        if space.structure.kind != "one-hot":
            rule = self.learner.frozen_rule(planned.learner, self._steps_left(planned), bonus)
            if rule is not None:
                return rule
        return super().frozen_rule(
            space, memory if isinstance(space, FiniteSpace) else planned, bonus
        )

    def _steps_left(self, memory: _Clock) -> Array:
        return jnp.asarray(self.horizon, jnp.int32) - memory.layer

    def observe(self, space: Space, memory: _Clock, step: Transition) -> tuple[_Clock, Array]:
        learner, stale = self.learner.observe(space, memory.learner, step)
        layer = memory.layer + jnp.int32(step.valid)
        ended = step.valid & (step.at_goal | (layer >= self.horizon))
        missed = memory.missed + jnp.int32(ended & ~step.at_goal)
        intervals = memory.intervals + jnp.int32(ended)
        clock = _Clock(learner, jnp.where(ended, 0, layer), intervals, missed)
        return clock, ended & stale

    def status(self, memory: _Clock) -> Array:
        misfit = (self.horizon > self.max_horizon) | (self.horizon < 1)
        return first_failure(
            Status.HORIZON_OVER_CAPACITY.when(misfit), self.learner.status(memory.learner)
        )

    def grow(self, memory: _Clock) -> _Clock:
        return dataclasses.replace(memory, learner=self.learner.grow(memory.learner))

    def diagnostics(self, memory: _Clock) -> dict[str, Array]:
        return {"missed_intervals": memory.missed, **self.learner.diagnostics(memory.learner)}


def finite_horizon(
    learner: Learner,
    *,
    horizon: int,
    terminal_cost: float,
    max_horizon: int | None = None,
    name: str | None = None,
) -> Agent:
    """Run a finite-horizon learner on a stochastic shortest path problem (Cohen et al. 2021).

    Time is cut into intervals, which end at the goal or after `horizon` steps. In the second case
    the next interval starts where this one stopped. The learner plans as if such a miss cost
    `terminal_cost`, which is never really paid.

    Args:
        learner: Any `Learner`.
        horizon: H. It is a leaf, so agents that differ in it share a compiled program.
        terminal_cost: 2B* in the analysis.
        max_horizon: The static size of the plan's arrays. It changes no result. By default it is
            H, rounded up to a power of two.
        name: What results call the agent.
    """
    horizon = integer("horizon", horizon, high=MAX_HORIZON)
    if max_horizon is None:
        max_horizon = 1 << (horizon - 1).bit_length()
    return FiniteHorizon(
        learner=learner,
        horizon=horizon,
        terminal_cost=real("terminal_cost", terminal_cost),
        max_horizon=integer("max_horizon", max_horizon, low=horizon, high=MAX_HORIZON),
        name=type(learner).__name__ if name is None else name,
    )


@dataclasses.dataclass(frozen=True)
class HorizonRule(Configured):
    """The settings from which a built-in learner gets its horizon and its terminal cost."""

    t_star: float | None = setting()
    num_episodes: int | None = setting()
    horizon: int | None = setting()
    max_horizon: int | None = setting()
    horizon_factor: float = setting()
    terminal_factor: float = setting(real)

    def applied(self, learner: Learner, b_star: float, name: str) -> Agent:
        return finite_horizon(
            learner,
            horizon=self._hitting_horizon() if self.horizon is None else self.horizon,
            terminal_cost=self.terminal_factor * b_star,
            max_horizon=self.max_horizon,
            name=name,
        )

    def _hitting_horizon(self) -> int:
        """H = ⌈`horizon_factor` · T* ln(4K)⌉, in which the optimal policy nearly always ends."""
        episodes = integer("num_episodes", needed("num_episodes", self.num_episodes))
        t_star = real("t_star", needed("t_star", self.t_star), low=1 - 1e-9)
        factor = positive("horizon_factor", self.horizon_factor)
        return checked_horizon(factor * t_star * math.log(4 * episodes))


def needed(name: str, value: T | None) -> T:
    """Return `value`, an argument of the formula for H, or raise ValueError if it is None."""
    if value is None:
        raise ValueError(f"this agent needs {name} to work out its horizon, or else horizon itself")
    return value


def checked_horizon(length: float) -> int:
    """`length` rounded up to a horizon of at least 1. Raises ValueError past `MAX_HORIZON`."""
    if length > MAX_HORIZON:
        raise ValueError(
            f"this problem calls for a horizon of {length:,.0f} steps, and the limit is "
            f"{MAX_HORIZON:,}: pass a shorter horizon"
        )
    return max(math.ceil(length), 1)
