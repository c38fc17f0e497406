"""EB-SSP (Tarbouriech et al. 2021, Algorithm 1)."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxssp._core._arguments import integer, positive, real
from jaxssp._core._numerics import max_norm
from jaxssp._core._status import Status
from jaxssp._core._tree import pytree, static
from jaxssp.agents._base import Agent, Transition, require_finite
from jaxssp.agents._bernstein import PRACTICAL, Optimist, mean_costs
from jaxssp.agents._goals._by_goal import ByGoal, has_copies_for_goals
from jaxssp.agents._settings import Confidence, optional, probability, refuse_stale, setting
from jaxssp.agents.blocks import Counts, first_failure, iterate, least_index
from jaxssp.envs._spaces import FiniteSpace, Space, State


@pytree
class _Memory:
    counts: Counts
    q_values: Array  # [A, S] Before clipping at 0.
    plans: Array  # [] int32
    status: Array  # [] int32: of the last plan.


@pytree
class _Iterate:
    before: Array  # [S] V
    after: Array  # [S] Its backup.


@pytree
class EbSsp(Agent):
    """See `eb_ssp`."""

    bound: float = setting(positive)
    cost_scale: float = setting(positive)
    bonus_scale: float = setting(real)
    confidence: Confidence = setting(static=True)
    delta: float = setting(probability)
    max_iterations: int = setting(integer)
    slots: int | None = setting(optional(integer), static=True)
    cost_floor: float = setting(real)
    name: str = static(default="eb-ssp")

    skips_padding: ClassVar[bool] = True

    def _consequences(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        refuse_stale(changes, "cost_scale", "bound")
        return {}

    def _for_goals(self, space: Space) -> Agent:
        return ByGoal(self) if has_copies_for_goals(space) else self

    def init(self, space: Space) -> _Memory:
        counts = Counts.empty(require_finite(space, self.name), self.slots)
        return _Memory(counts, jnp.zeros(counts.visits.shape), jnp.int32(0), jnp.int32(0))

    def _model(self, space: FiniteSpace, counts: Counts) -> Optimist:
        visits = jnp.maximum(counts.visits, 1).astype(float)
        costs = jnp.maximum(mean_costs(space, counts), self.cost_floor)
        states = space.num_states
        spread, range_, iota = PRACTICAL
        if self.confidence == "theory":
            spread, range_ = 6, 36
            iota = jnp.log(12.0 * visits.size * (states + 1) / self.delta) + 2 * jnp.log(visits)
            for_costs = jnp.sqrt(8 * self.cost_scale * counts.costs.value * iota) / visits
            for_moves = jnp.sqrt(8 * (states + 1) * iota) * self.bound / visits
            costs -= self.bonus_scale * (for_costs + for_moves)
        return Optimist(
            costs=costs,
            moves=counts.moves(counts.visits + 1.0),  # One imagined step to the goal.
            weight=(self.bonus_scale * spread) ** 2 * iota / visits,
            floor=self.bonus_scale * range_ * self.bound * iota / visits,
        )

    def plan(self, space: Space, memory: _Memory, key: Array, state: State) -> _Memory:
        space, plans = require_finite(space, self.name), memory.plans + 1
        model = self._model(space, memory.counts)
        tolerance = self.cost_scale * 0.5**plans / space.mask.size

        def is_settled(last: _Iterate) -> Array:
            rounding = 4 * jnp.finfo(last.after.dtype).eps * last.after.max()
            return ~(max_norm(last.after - last.before) > jnp.maximum(tolerance, rounding))

        def backed_up(values: Array) -> _Iterate:
            return _Iterate(values, model.backup(values))

        first = backed_up(jnp.zeros(space.num_states))
        limit = self.max_iterations - 1
        last = iterate(lambda last: backed_up(last.after), first, is_settled, limit)
        status = first_failure(
            Status.NOT_FINITE.when(~jnp.isfinite(last.after).all()),
            Status.ITERATION_LIMIT.when(~is_settled(last)),
        )
        return _Memory(memory.counts, model.q_values(last.before), plans, status)

    def q_values(self, space: Space, memory: _Memory, state: State) -> Array:
        return jnp.where(space.action_mask(state), memory.q_values[:, state], jnp.inf)

    def act(self, space: Space, memory: _Memory, key: Array, state: State) -> Array:
        return least_index(self.q_values(space, memory, state), space.action_mask(state))

    def observe(self, space: Space, memory: _Memory, step: Transition) -> tuple[_Memory, Array]:
        counts = memory.counts.add(step)
        visits = counts.visits[step.action, step.state]
        return dataclasses.replace(memory, counts=counts), (visits & (visits - 1)) == 0

    def status(self, memory: _Memory) -> Array:
        return first_failure(memory.counts.status(), memory.status)


def eb_ssp(
    *,
    b_star: float,
    cost_scale: float = 1.0,
    bonus_scale: float = 1.0,
    confidence: Confidence = "practical",
    delta: float = 0.05,
    max_iterations: int = 100_000,
    slots: int | None = None,
    cost_floor: float = 0.0,
) -> Agent:
    """EB-SSP (Tarbouriech et al. 2021): optimistic value iteration on a model skewed to the goal.

        Q = max(ĉ + P̃V − b, 0),    P̃ = (n P̂ + 1{goal}) / (n + 1)

    The j-th plan iterates from 0 to a tolerance of 2⁻ʲ / (S·A), or to rounding. A plan is made
    whenever a count reaches a power of two, and it uses all the data. Features are ignored.

    Args:
        b_star: B*, the largest optimal value. B is max(B*, `cost_scale`).
        cost_scale: The unit of cost: the largest cost.
        bonus_scale: Multiplies b.
        confidence: "practical" is b = max(√(Var(P̃, V) / n), 2B / n), and has no guarantee.
            "theory" is b = max(6 √(Var(P̃, V) ι / n), 36 B ι / n) + √(8 ĉ ι / n)
            + √(8 (S + 1) ι) B / n, with ι = ln(12 S A (S + 1) n² / δ).
        delta: δ.
        max_iterations: Backups in one plan before `Status.ITERATION_LIMIT`.
        slots: The next states that a pair has room for. By default, enough.
        cost_floor: The agent plans as if no cost were lower, so that it leaves a free loop.
            `agents.make` sets B* / (1000 T*) where a cost is below that.
    """
    bound = max(real("b_star", b_star), positive("cost_scale", cost_scale))
    return EbSsp.from_settings(locals() | {"bound": bound})
