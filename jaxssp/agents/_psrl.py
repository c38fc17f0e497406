"""Posterior sampling for stochastic shortest paths (Jafarnia-Jahromi et al. 2023)."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._arguments import choice, integer, positive, real
from jaxssp._core._status import Status
from jaxssp._core._tree import Scalar, pytree, static
from jaxssp.agents._base import Agent, Transition, require_finite
from jaxssp.agents._goals._by_goal import ByGoal, has_copies_for_goals
from jaxssp.agents._settings import Confidence, setting
from jaxssp.agents.blocks import Counts, iterate, least_index, matmul, once, solve
from jaxssp.envs._spaces import Space, State

MAX_COUNTS = 2**22
_LEAK_ULPS = 64  # Each step ends with a chance of this many ulps, so every policy has a value.
_REJECTION_ROUNDS = 32  # Each round accepts at least 95% of the variates still missing.


@pytree
class _Memory:
    history: Counts  # With a slot for every state.
    planned_visits: Array  # [A, S] int32: at the start of this epoch.
    goals: Array  # [] int32: in this epoch.
    previous_goals: Array  # [] int32: in the one before.
    policy: Array  # [S] int32
    unsettled: Array  # [] bool: policy iteration hit its limit.


@pytree
class Psrl(Agent):
    """See `psrl`."""

    prior: float = setting(positive)
    max_iterations: int = setting(integer)
    cost_floor: float = setting(real)
    name: str = static(default="psrl")

    skips_padding: ClassVar[bool] = True
    max_cpu_lanes: ClassVar[int] = 16

    def _for_goals(self, space: Space) -> Agent:
        return ByGoal(self) if has_copies_for_goals(space) else self

    def init(self, space: Space) -> _Memory:
        space = require_finite(space, self.name)
        counts = space.mask.size * (space.num_states + 1)
        if counts > MAX_COUNTS:
            raise ValueError(
                f"psrl draws whole transition tables, so it needs S·A·(S + 1) ≤ {MAX_COUNTS:,}, "
                f"and this problem has {counts:,}: use eb-ssp or ucbvi"
            )
        history, zero = Counts.empty(space, space.num_states), jnp.int32(0)
        policy = space.mask.argmax(axis=1).astype(jnp.int32)
        return _Memory(history, history.visits, zero, zero, policy, jnp.bool_(False))

    def plan(self, space: Space, memory: _Memory, key: Array, state: State) -> _Memory:
        mask = require_finite(space, self.name).mask.T
        history = memory.history
        arrivals = history.slots.short_of_goal(history.arrivals)
        goals = history.visits - arrivals.sum(axis=0, dtype=jnp.int32)
        outcomes = jnp.vstack([arrivals, goals[None]]).reshape(-1, mask.size)
        drawn = dirichlet(key, outcomes.T + self.prior).reshape(*mask.shape, -1)
        costs = jnp.maximum(history.costs.value / jnp.maximum(history.visits, 1), self.cost_floor)
        policy, unsettled = best_policy(drawn, costs, mask, memory.policy, self.max_iterations)
        return dataclasses.replace(
            memory,
            planned_visits=history.visits,
            goals=jnp.int32(0),
            previous_goals=memory.goals,
            policy=policy,
            unsettled=unsettled,
        )

    def act(self, space: Space, memory: _Memory, key: Array, state: State) -> Array:
        is_other = jnp.arange(space.num_actions) != memory.policy[state]
        return least_index(is_other.astype(float), space.action_mask(state))

    def observe(self, space: Space, memory: _Memory, step: Transition) -> tuple[_Memory, Array]:
        history, pair = memory.history.add(step), (step.action, step.state)
        goals = memory.goals + (step.valid & step.at_goal)
        planned = memory.planned_visits[pair]
        doubled = history.visits[pair] - planned > planned
        memory = dataclasses.replace(memory, history=history, goals=goals)
        return memory, doubled | (goals > memory.previous_goals)

    def status(self, memory: _Memory) -> Array:
        return Status.ITERATION_LIMIT.when(memory.unsettled)


@pytree
class _Draw:
    round: Array  # [] int32
    gamma: Array  # 0 until a variate is accepted.


def dirichlet(key: Array, alpha: Array) -> Array:
    """A Dirichlet draw along the last axis, from gamma variates (Marsaglia and Tsang 2000).

    Only float32 uniforms are drawn, so that a seed has one stream in any precision and JAX version.
    """

    def uniform(number: Scalar) -> Array:
        draws = jax.random.uniform(jax.random.fold_in(key, number), alpha.shape, jnp.float32)
        return (draws + 2.0**-24).astype(float)

    shape = alpha + 2 / 3  # This draws Gamma(α + 1), which the last line turns into Gamma(α).

    def attempt(draw: _Draw) -> _Draw:
        normal = jax.scipy.special.ndtri(uniform(2 * draw.round))
        step = normal / jnp.sqrt(9 * shape)
        excess = step * (3 + step * (3 + step))  # (1 + step)³ − 1, without cancellation.
        limit = normal**2 / 2 + shape * (jnp.log1p(excess) - excess)
        accepted = (draw.gamma == 0) & (step > -1) & (jnp.log(uniform(2 * draw.round + 1)) < limit)
        return _Draw(draw.round + 1, jnp.where(accepted, shape * (1 + excess), draw.gamma))

    first = _Draw(jnp.int32(1), jnp.zeros_like(shape))
    gamma = iterate(attempt, first, lambda draw: (draw.gamma != 0).all(), _REJECTION_ROUNDS).gamma
    return jax.nn.softmax(jnp.log(gamma) + jnp.log(uniform(0)) / alpha)


@pytree
class _Improvement:
    policy: Array  # [S] int32
    total: Array  # [] Σ V of the policy before it.
    improved: Array  # [] bool


def best_policy(
    transitions: Array, costs: Array, mask: Array, policy: Array, limit: Scalar
) -> tuple[Array, Array]:
    """The optimal policy [S] by policy iteration from `policy`, and whether `limit` cut it short.

    `transitions` is [A, S, S + 1], with the goal last. `costs` and `mask` are [A, S].
    """
    states, epsilon = jnp.arange(len(policy)), jnp.finfo(costs.dtype).eps
    moves = transitions[..., :-1] * (1 - _LEAK_ULPS * epsilon)

    def improve(last: _Improvement) -> _Improvement:
        policy = last.policy
        values = solve(jnp.eye(len(states)) - moves[policy, states], costs[policy, states])
        q_values = jnp.where(mask, costs + matmul(moves, values), jnp.inf)
        better = q_values.min(axis=0) < q_values[policy, states] - 8 * epsilon * values.max()
        better, total = once((better, values.sum()))
        # Rounding could make the iteration cycle; a real improvement lowers the values.
        improved = better.any() & (total < last.total)
        policy = jnp.where(better & improved, q_values.argmin(axis=0), policy).astype(jnp.int32)
        return _Improvement(policy, total, improved)

    first = _Improvement(policy, jnp.array(jnp.inf, float), jnp.bool_(True))
    last = iterate(improve, first, lambda last: ~last.improved, limit)
    return last.policy, last.improved


def psrl(
    *,
    confidence: Confidence = "practical",
    prior: float = 0.1,
    max_iterations: int = 1000,
    cost_floor: float = 0.0,
) -> Agent:
    """PSRL-SSP (Jafarnia-Jahromi et al. 2023): play the optimum of a draw from the posterior.

    It redraws when an epoch has reached the goal more often than the one before, or a count has
    more than doubled within it. The paper knows the costs; here a pair costs 0 until it is tried.
    Features are ignored, and S·A·(S + 1) may be at most 2²².

    Args:
        confidence: Both settings are the same algorithm, since it has no bonus to shrink.
        prior: The Dirichlet parameter of every next state.
        max_iterations: Policy improvements in one plan before `Status.ITERATION_LIMIT`.
        cost_floor: As for `eb_ssp`.
    """
    choice("confidence", confidence, ("practical", "theory"))
    return Psrl.from_settings(locals())
