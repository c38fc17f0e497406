"""Showing an agent its own steps again, as if they had been meant for other goals."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxssp._core._arguments import integer
from jaxssp._core._loops import while_any_lane
from jaxssp._core._tree import pytree, pytree_around_users_code, take
from jaxssp.agents._base import Agent, Memory, Transition
from jaxssp.agents._goals._wrapper import Wrapper, map_parts
from jaxssp.agents._payments import Payments
from jaxssp.agents._settings import setting
from jaxssp.agents.blocks import Rule
from jaxssp.envs._goals._spaces import GoalSpace
from jaxssp.envs._spaces import Space, State

STRETCH = 32  # The steps that are shown again together, as soon as they have been taken.
GAPS = 2, 12  # The fewest and the most steps from one goal to the next.
REPLAYS = 2


@pytree
class _Memory:
    inner: Memory
    stretch: Transition  # [STRETCH] Step number i is at i % STRETCH.
    steps: Array  # [] int32


@pytree_around_users_code
class Hindsight(Wrapper):
    """See `in_hindsight`. The inner agent takes a state and a goal for one ordinary state."""

    agent: Agent
    replays: int = setting(integer, default=REPLAYS)

    sharing: ClassVar[str] = "hindsight"

    def inner_space(self, space: Any) -> Space:
        return space.unshared

    def init(self, space: Space) -> _Memory:
        if not isinstance(space, GoalSpace):
            raise ValueError("in_hindsight needs a problem from envs.with_goals")
        zero, no, state = jnp.int32(0), jnp.bool_(False), space.state_shapes()
        step = Transition(state, zero, jnp.zeros(()), state, no, None, no)
        stretch = jax.tree.map(lambda x: jnp.zeros((STRETCH, *x.shape), x.dtype), step)
        return _Memory(self.agent.init(space.unshared), stretch, zero)

    def plan(self, space: Any, memory: _Memory, key: Array, state: State) -> _Memory:
        inner = self.agent.plan(space.unshared, memory.inner, key, state)
        return dataclasses.replace(memory, inner=inner)

    def act(self, space: Any, memory: _Memory, key: Array, state: State) -> Array:
        return self.agent.act(space.unshared, memory.inner, key, state)

    def observe(self, space: Any, memory: _Memory, step: Transition) -> tuple[_Memory, Array]:
        real, wants_plan = self._shown(space, memory.inner, step)
        place = jnp.where(step.valid, memory.steps % STRETCH, STRETCH)
        stretch = jax.tree.map(
            lambda kept, new: kept.at[place].set(jnp.asarray(new, kept.dtype), mode="drop"),
            memory.stretch,
            dataclasses.replace(step, upcoming=None),
        )
        steps = memory.steps + step.valid
        replays = jnp.where(step.valid & (steps % STRETCH == 0), self.replays, 0)

        def replay(carry: tuple[Array, Memory]) -> tuple[Array, Memory]:
            count, inner = carry
            key = jax.random.fold_in(jax.random.fold_in(jax.random.key(0), steps), count)
            shown = relabeled(space, stretch, key, count < replays)
            return count + 1, lax.scan(lambda *pair: self._shown(space, *pair), inner, shown)[0]

        _, inner = while_any_lane(lambda carry: carry[0] < replays, replay, (jnp.int32(0), real))
        # Only real steps ask for plans, and only they count towards the costs and the episodes.
        inner = map_parts(Payments, lambda _, paid: paid, inner, real)
        return _Memory(inner, stretch, steps), wants_plan

    def q_values(self, space: Any, memory: _Memory, state: State) -> Array:
        return self.agent.q_values(space.unshared, memory.inner, state)

    def policy(self, space: Any, memory: _Memory, states: State = None) -> Array:
        return self.agent.policy(space.unshared, memory.inner, states)

    def fresh_q_values(self, space: Any, memory: _Memory, states: State) -> Array:
        return self.agent.fresh_q_values(space.unshared, self.opened(space, memory).inner, states)

    def frozen_rule(self, space: Any, memory: _Memory, bonus: bool) -> Rule:
        return self.agent.frozen_rule(space.unshared, memory.inner, bonus)


def relabeled(space: GoalSpace, stretch: Transition, key: Array, valid: Array) -> Transition:
    """[n] The steps, cut into pieces of one random length, each with the goal that it ends at.

    A piece also ends where an episode did. A step that starts at its new goal is not `valid`.
    """
    length, phase = jax.random.uniform(key, (2,), jnp.float32)
    gap = (GAPS[0] * ((GAPS[1] + 1) / GAPS[0]) ** length).astype(jnp.int32)
    times = jnp.arange(len(stretch.cost), dtype=jnp.int32)
    is_last = stretch.at_goal | (times % gap == (phase * gap).astype(jnp.int32))
    ends = lax.cummin(jnp.where(is_last, times, len(times) - 1), reverse=True)
    goals = jax.vmap(space.goal_of)(take(stretch.next_state, ends))
    goals = goals.astype(stretch.state["goal"].dtype)
    here, there = (states | {"goal": goals} for states in (stretch.state, stretch.next_state))
    is_reached = jax.vmap(space.is_reached)
    valid &= ~is_reached(here) & jax.vmap(space.knows)(goals)
    return Transition(here, stretch.action, stretch.cost, there, is_reached(there), there, valid)


def in_hindsight(agent: Agent, *, replays: int = REPLAYS) -> Agent:
    """Let an agent of your own learn of the goals that it passes (Andrychowicz et al. 2017).

    After every 32 steps, it observes them again, with the states that it then came to as their
    goals. Such goals were reached by definition, so where moves are random they look too easy.
    Only real steps can ask for a plan.

    Args:
        agent: It must learn from actions that it would not choose, and have room for the steps.
            The built-in agents that replay stored steps need no wrapping.
        replays: How often each step is shown again.
    """
    if not isinstance(agent, Agent):
        raise TypeError(f"in_hindsight needs an Agent, not {type(agent).__name__}")
    return Hindsight.from_settings(locals())
