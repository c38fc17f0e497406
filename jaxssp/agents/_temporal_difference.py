"""SARSA(λ) and Watkins's Q(λ): the baselines that learn from each step once."""

import functools
from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._arguments import integer, real
from jaxssp._core._numerics import or_one
from jaxssp._core._status import Status
from jaxssp._core._tree import Scalar, pytree
from jaxssp.agents._base import (
    Agent,
    Memory,
    Transition,
    blank_row,
    greedy_policy,
    look_alike,
    sometimes_random,
)
from jaxssp.agents._settings import setting
from jaxssp.agents.blocks import (
    LinearRule,
    SparseRule,
    SparseWeights,
    fold,
    least_index,
    once,
    select,
)
from jaxssp.envs._spaces import Space, State

_share = functools.partial(real, high=1)
_MAX_TRACE_STEPS = 2**16
_MOST_CUT_OFF = 0.05  # The largest share of its first value that a trace may have when dropped.


@pytree
class _SparseTraces:
    """Replacing traces, which are kept as the features of the last few steps."""

    weights: SparseWeights
    places: Array  # [steps · m] int32: the latest step comes first.
    traces: Array  # [steps · m]

    @classmethod
    def empty(cls, space: Any, steps: int) -> "_SparseTraces":
        size = steps * space.structure.active
        return cls(SparseWeights.zeros(space), jnp.zeros(size, jnp.int32), jnp.zeros(size))

    def q_values(self, space: Space, state: State) -> Array:
        return self.weights.predict(SparseWeights.read(space, state))

    def learned(
        self, space: Space, step: Transition, error: Array, rate: Scalar, decay: Array
    ) -> "_SparseTraces":
        """The weights and traces after `step`, with its TD `error`. Old traces fade by `decay`."""
        row = SparseWeights.read(space, step.state)
        weights = self.weights.including(row, step.valid)
        own = once(weights.places(row, step.action))
        is_replaced = functools.reduce(jnp.logical_or, [self.places == place for place in own])
        older = once(jnp.where(is_replaced, 0, decay * self.traces))
        places = jnp.append(own, self.places[: -len(own)])
        traces = jnp.append(weights.shares(own, row), older[: -len(own)])
        weights = weights.add(places, rate * error * traces, step.valid)
        return _SparseTraces(
            weights, *select(step.valid, (places, traces), (self.places, self.traces))
        )


@pytree
class _DenseTraces:
    """Dutch traces (van Seijen and Sutton 2014), which stand in for replacing ones."""

    weights: Array  # [d]
    traces: Array  # [d]
    squared_norm: Array  # [] The largest ‖φ(s, a)‖² of the steps so far.

    def q_values(self, space: Any, state: State) -> Array:
        return space.structure.predict(self.weights, space.compact(state))

    def learned(
        self, space: Space, step: Transition, error: Array, rate: Scalar, decay: Array
    ) -> "_DenseTraces":
        phi = once(space.features(step.state)[step.action])
        squared_norm = jnp.maximum(self.squared_norm, fold(jnp.add, phi**2))
        rate = rate / or_one(squared_norm)
        faded = decay * self.traces
        traces = faded + (1 - rate * fold(jnp.add, faded * phi)) * phi
        after = _DenseTraces(self.weights + rate * error * traces, traces, squared_norm)
        return select(step.valid, after, self)


@pytree
class _Memory:
    values: _SparseTraces | _DenseTraces
    episodes: Array  # [] int32
    is_open: Array  # [] bool: the last step did not reach the goal.
    reached: Any  # The features of the last step's next state.
    finite: Array  # [] bool: the last TD error was finite.


@pytree
class TemporalDifference(Agent):
    """See `sarsa` and `q_learning`."""

    step_size: float = setting(functools.partial(real, high=2, exclusive=True))
    trace_decay: float = setting(_share)
    epsilon: float = setting(_share)
    trace_steps: int = setting(functools.partial(integer, high=_MAX_TRACE_STEPS), static=True)
    early_epsilon: float = setting(_share)
    target: Literal["expected", "greedy"] = setting(static=True)
    name: str = setting(static=True)

    skips_padding: ClassVar[bool] = True
    max_cpu_lanes: ClassVar[int] = 8

    def _validated(self) -> Self:
        if isinstance(self.trace_decay, jax.core.Tracer):
            return self
        decay, steps = np.asarray(self.trace_decay).max(), self.trace_steps
        if decay**steps > _MOST_CUT_OFF and steps < _MAX_TRACE_STEPS:
            raise ValueError(
                f"a trace_decay of {decay:g} outlasts the {steps} steps that a trace is kept "
                f"for: raise trace_steps to 3 / (1 − trace_decay), or to {_MAX_TRACE_STEPS:,}"
            )
        return self

    def work_size(self, space: Space) -> int:
        active = space.structure.active
        return space.dim if active is None else self.trace_steps * active

    def init(self, space: Any) -> _Memory:
        values: Any
        if space.structure.active is None:
            values = _DenseTraces(jnp.zeros(space.dim), jnp.zeros(space.dim), jnp.zeros(()))
            reached = jnp.zeros(space.structure.shape)
        else:
            values = _SparseTraces.empty(space, self.trace_steps)
            reached = blank_row(space)
        return _Memory(values, jnp.int32(0), jnp.bool_(False), reached, jnp.bool_(True))

    def plan(self, space: Space, memory: _Memory, key: Array, state: State) -> _Memory:
        return memory

    def q_values(self, space: Space, memory: _Memory, state: State) -> Array:
        return jnp.where(space.action_mask(state), memory.values.q_values(space, state), jnp.inf)

    def _chance(self, memory: _Memory) -> Array:
        return jnp.minimum(self.epsilon + self.early_epsilon / (memory.episodes + 1), 1)

    def act(self, space: Space, memory: _Memory, key: Array, state: State) -> Array:
        mask = space.action_mask(state)
        greedy = least_index(memory.values.q_values(space, state), mask)
        return sometimes_random(key, self._chance(memory), greedy, mask)

    def policy(self, space: Space, memory: Memory, states: State = None) -> Array:
        """The greedy action in each of `states`; by default, in all of a finite problem's."""
        return greedy_policy(self, space, memory, states)

    def frozen_rule(self, space: Space, memory: _Memory, bonus: bool) -> LinearRule | SparseRule:
        weights = memory.values.weights
        return (
            SparseRule.of_weights(weights)
            if isinstance(weights, SparseWeights)
            else LinearRule(weights)
        )

    def observe(self, space: Space, memory: _Memory, step: Transition) -> tuple[_Memory, Array]:
        here, there = (self.q_values(space, memory, s) for s in (step.state, step.next_state))
        is_dense = space.structure.active is None
        read = space.compact if is_dense else functools.partial(SparseWeights.read, space)
        keeps_traces = memory.is_open & look_alike(memory.reached, read(step.state))
        onward = fold(jnp.minimum, there)
        if self.target == "greedy":
            keeps_traces &= least_index(here, space.action_mask(step.state)) == step.action
        else:
            mask = space.action_mask(step.next_state)
            mean = fold(jnp.add, jnp.where(mask, there, 0)) / jnp.maximum(mask.sum(), 1)
            onward += self._chance(memory) * (mean - jnp.where(mask.any(), onward, 0))
        error = step.cost + jnp.where(step.at_goal, 0, onward) - here[step.action]
        error, decay = once((error, jnp.where(keeps_traces, self.trace_decay, 0)))
        after = _Memory(
            values=memory.values.learned(space, step, error, self.step_size, decay),
            episodes=memory.episodes + (step.valid & step.at_goal),
            is_open=jnp.where(step.valid, ~step.at_goal, memory.is_open),
            reached=select(step.valid & ~step.at_goal, read(step.next_state), memory.reached),
            finite=jnp.where(step.valid, jnp.isfinite(error), memory.finite),
        )
        return after, jnp.bool_(False)

    def status(self, memory: _Memory) -> Array:
        return Status.NOT_FINITE.when(~memory.finite)


def sarsa(
    *, step_size: float = 0.3, trace_decay: float = 0.9, epsilon: float = 0.0, trace_steps: int = 48
) -> Agent:
    """SARSA(λ) (Rummery and Niranjan 1994), on one-hot, sparse or dense features.

        w ← w + α (c + Q(s′, a′) − Q(s, a)) z,    z ← λ z, and then z takes in φ(s, a)

    The weights start at 0, which is optimistic, so by default it takes no random action. If it
    does, Q(s′, a′) is the mean over its choice of a′, as in Expected SARSA. Traces are replacing,
    or with dense features Dutch. It has no regret bound, and stays in a loop that costs nothing.

    Args:
        step_size: α, as the share of its error by which a step moves its own Q. So it does not
            depend on the scale of the features, or on the number of tilings.
        trace_decay: λ. With 0, each step updates its own Q alone.
        epsilon: The chance of a random action.
        trace_steps: With sparse or one-hot features, a trace ends after this many steps.
    """
    own = {"early_epsilon": 0.0, "target": "expected", "name": "sarsa"}
    return TemporalDifference.from_settings(locals() | own)


def q_learning(
    *,
    early_epsilon: float = 0.1,
    step_size: float = 0.3,
    trace_decay: float = 0.9,
    epsilon: float = 0.0,
    trace_steps: int = 48,
) -> Agent:
    """Q-learning with traces (Watkins 1989), on one-hot, sparse or dense features.

        w ← w + α (c + min Q(s′, ·) − Q(s, a)) z

    It is `sarsa`, but its target is greedy, and an action that is not greedy ends the traces. So
    the two agree if they take no random action. `trace_decay=0` is one-step Q-learning.

    Args:
        early_epsilon: In episode k, this over k is added to `epsilon`.
        step_size, trace_decay, epsilon, trace_steps: As for `sarsa`.
    """
    own = {"target": "greedy", "name": "q-learning"}
    return TemporalDifference.from_settings(locals() | own)
