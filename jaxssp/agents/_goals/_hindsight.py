"""Showing an agent its own steps again, as if they had been meant for other goals."""

import dataclasses
import os
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxssp._core._arguments import integer
from jaxssp._core._loops import replace_in_any_lane, varying, while_any_lane
from jaxssp._core._tree import pytree, pytree_around_users_code, take
from jaxssp.agents._base import Agent, Memory, Transition
from jaxssp.agents._goals._wrapper import Wrapper, map_parts
from jaxssp.agents._payments import Payments
from jaxssp.agents._settings import setting
from jaxssp.agents.blocks import Rule, select
from jaxssp.envs._goals._spaces import GoalSpace
from jaxssp.envs._spaces import Space, State

def X(n, d): return float(os.environ.get(n, d))
STRETCH = int(X("P", 32))  # The real steps between two replays, and the steps that are shown together.
KEPT = int(X("KEPT", 1024))  # The latest steps.
FARTHEST = X("FAR", 64)  # Steps from one goal to the next.


@pytree
class _Trail:
    """A ring of the latest steps: step number i is at i % KEPT."""

    states: State
    actions: Array
    costs: Array
    next_states: State
    legs: Array  # [KEPT] int32: equal for steps that followed each other without a break.


@pytree
class _Memory:
    inner: Memory
    wants_plan: Array  # [] bool: the inner agent does.
    trail: _Trail
    steps: Array  # [] int32
    shown: Array  # [] int32: `steps` at the last replay.
    leg: Array


@pytree_around_users_code
class Hindsight(Wrapper):
    """See `in_hindsight`."""

    agent: Agent
    replays: int = setting(integer, default=int(X("K", 4)))

    def init(self, space: Any) -> _Memory:
        states = jax.tree.map(lambda x: jnp.zeros((KEPT, *x.shape[1:]), x.dtype), jax.eval_shape(space._examples, space))
        whole, zero = jnp.zeros(KEPT, jnp.int32), jnp.int32(0)
        trail = _Trail(states, whole, jnp.zeros(KEPT), states, whole)
        return _Memory(self.agent.init(space.unshared), jnp.bool_(True), trail, zero, zero, zero)

    def plan(self, space: Any, memory: _Memory, key: Array, state: State) -> _Memory:
        replaying, planning = jax.random.split(key)
        is_due = memory.steps - memory.shown >= STRETCH

        def replay(carry):
            count, inner = carry
            active = is_due & (count < self.replays)
            steps = _relabeled(space, memory, jax.random.fold_in(replaying, count), count)
            steps = dataclasses.replace(steps, valid=steps.valid & active)
            def show(inner, step):
                return self.agent.observe(space.unshared, inner, step)[0], None
            return count + 1, lax.scan(show, inner, steps)[0]

        inner = while_any_lane(lambda c: is_due & (c[0] < self.replays), replay, (jnp.int32(0), memory.inner))[1]
        inner = map_parts(Payments, lambda _, real: real, inner, memory.inner)
        inner = replace_in_any_lane(memory.wants_plan, lambda: self.agent.plan(space.unshared, inner, planning, state), inner)
        shown = jnp.where(is_due, memory.steps, memory.shown)
        return dataclasses.replace(memory, inner=inner, wants_plan=jnp.bool_(False), shown=shown)

    def act(self, space: Any, memory: _Memory, key: Array, state: State) -> Array:
        return self.agent.act(space.unshared, memory.inner, key, state)

    def observe(self, space: Any, memory: _Memory, step: Transition) -> tuple[_Memory, Array]:
        inner, wants_plan = self.agent.observe(space.unshared, memory.inner, step)
        row = _Trail(step.state, step.action, step.cost, step.next_state, memory.leg)
        place = jnp.where(step.valid, memory.steps % KEPT, KEPT)
        trail = jax.tree.map(lambda ring, x: ring.at[place].set(x, mode="drop"), memory.trail, row)
        steps = memory.steps + step.valid
        after = _Memory(inner, jnp.where(step.valid, wants_plan, memory.wants_plan), trail, steps, memory.shown, memory.leg + (step.valid & step.at_goal))
        return after, after.wants_plan | (steps - memory.shown >= STRETCH)

    def q_values(self, space: Any, memory: _Memory, state: State) -> Array:
        return self.agent.q_values(space.unshared, memory.inner, state)

    def policy(self, space: Any, memory: _Memory, states: State = None) -> Array:
        return self.agent.policy(space.unshared, memory.inner, states)

    def fresh_q_values(self, space: Any, memory: _Memory, states: State) -> Array:
        return self.agent.fresh_q_values(space.unshared, self.opened(space, memory).inner, states)

    def frozen_rule(self, space: Any, memory: _Memory, bonus: bool) -> Rule:
        return self.agent.frozen_rule(space.unshared, memory.inner, bonus)

    sharing = "hindsight"
    def inner_space(self, space): return space.unshared


def _relabeled(space, memory, key, count):
    back, far, phase, other, mode = jax.random.uniform(key, (5,), jnp.float32)
    held, trail = jnp.minimum(memory.steps, KEPT), memory.trail
    first = memory.steps - STRETCH - jnp.where(count == 0, 0, back ** X("REC", 2) * (held - STRETCH)).astype(jnp.int32)
    times = first + jnp.arange(STRETCH)
    gap = (X("NEAR", 4) * (FARTHEST / X("NEAR", 4)) ** far).astype(jnp.int32)
    ends = times + ((phase * gap).astype(jnp.int32) - times) % gap
    order = memory.steps - held + jnp.arange(KEPT)
    legs = jnp.where(order < memory.steps, trail.legs[order % KEPT], 2**31 - 1)
    last = order[0] + jnp.searchsorted(legs, trail.legs[times % KEPT], "right") - 1
    ends = jnp.minimum(ends, last) if X("CLIP", 1) else jnp.minimum(ends, memory.steps - 1)
    ends = jnp.where(mode < X("RAND", 0), (other * held).astype(jnp.int32), ends)
    goals = jax.vmap(space.goal_of)(take(trail.next_states, ends % KEPT))
    if X("JIT", 0):
        noise = jax.random.normal(jax.random.fold_in(key, 1), goals.shape[1:])
        goals += X("JIT", 0) * space.radius * noise
    rows = take(trail, times % KEPT)
    here, there = (states | {"goal": goals} for states in (rows.states, rows.next_states))
    valid = ~jax.vmap(space.is_reached)(here) & jax.vmap(space.knows)(goals)
    return Transition(here, rows.actions, rows.costs, there, jax.vmap(space.is_reached)(there), there, valid)


def in_hindsight(agent): return Hindsight(agent)
