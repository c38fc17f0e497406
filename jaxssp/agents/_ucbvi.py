"""UCBVI (Azar, Osband and Munos 2017) under the finite-horizon reduction."""

import dataclasses
from typing import ClassVar, Literal

import jax.numpy as jnp
from jax import Array

from jaxssp._core._arguments import integer, positive, real
from jaxssp._core._loops import varying
from jaxssp._core._status import Status
from jaxssp._core._tree import Scalar, pytree
from jaxssp.agents._base import Agent, Transition, require_finite
from jaxssp.agents._bernstein import PRACTICAL, Optimist, mean_costs
from jaxssp.agents._reduction import HorizonRule, Interval, Learner
from jaxssp.agents._settings import Confidence, optional, probability, setting
from jaxssp.agents.blocks import Counts, Layers, backward, first_failure, least_index
from jaxssp.envs._spaces import FiniteSpace, Space, State


@pytree
class _Memory:
    counts: Counts
    model: Optimist  # As it stood at the last plan.
    layers: Layers  # V_{h+1} for each layer h.
    planned_visits: Array  # [A, S] int32
    doubled: Array  # [] bool: some count has doubled since the plan.
    finite: Array  # [] bool: the plan has no NaN.


@pytree
class Ucbvi(Learner):
    """See `ucbvi`."""

    bound: float = setting(positive)
    bonus_scale: float = setting(real)
    confidence: Confidence = setting(static=True)
    replan: Literal["interval", "doubling"] = setting(static=True)
    delta: float = setting(probability)
    slots: int | None = setting(optional(integer), static=True)

    skips_padding: ClassVar[bool] = True

    def init(self, space: Space, capacity: int) -> _Memory:
        space = require_finite(space, "ucbvi")
        counts = Counts.empty(space, self.slots)
        layers = Layers.empty(capacity, space.num_states)
        return _Memory(
            counts,
            self._model(space, counts, 1),
            layers,
            counts.visits,
            jnp.bool_(False),
            jnp.bool_(True),
        )

    def _model(self, space: FiniteSpace, counts: Counts, horizon: Scalar) -> Optimist:
        visits = jnp.maximum(counts.visits, 1).astype(float)
        spread, range_, iota = PRACTICAL
        if self.confidence == "theory":
            time = counts.visits.sum().astype(float) + 1
            spread = 7
            range_ = 49
            iota = jnp.log(2.0 * visits.size * time * horizon / self.delta)
        return Optimist(
            costs=mean_costs(space, counts),
            moves=counts.moves(visits),
            weight=(self.bonus_scale * spread) ** 2 * iota / visits,
            floor=self.bonus_scale * range_ * self.bound * iota / visits,
        )

    def plan(self, space: Space, memory: _Memory, key: Array, interval: Interval) -> _Memory:
        space, counts = require_finite(space, "ucbvi"), memory.counts
        model = self._model(space, counts, interval.horizon)
        last = varying(jnp.full(space.num_states, interval.terminal_cost, float), model)
        layers = backward(model.backup, last, interval.horizon, interval.capacity)
        finite = layers.is_finite() & jnp.isfinite(model.floor).all()
        return _Memory(counts, model, layers, counts.visits, jnp.bool_(False), finite)

    def q_values(self, space: Space, memory: _Memory, state: State, steps_left: Array) -> Array:
        q_values = memory.model.of(state).q_values(memory.layers.at(steps_left))
        return jnp.where(space.action_mask(state), q_values, jnp.inf)

    def act(self, space: Space, memory: _Memory, state: State, steps_left: Array) -> Array:
        q_values = self.q_values(space, memory, state, steps_left)
        return least_index(q_values, space.action_mask(state))

    def observe(self, space: Space, memory: _Memory, step: Transition) -> tuple[_Memory, Array]:
        counts, pair = memory.counts.add(step), (step.action, step.state)
        doubled = memory.doubled | step.valid & (
            counts.visits[pair] // 2 >= memory.planned_visits[pair]
        )
        memory = dataclasses.replace(memory, counts=counts, doubled=doubled)
        return memory, doubled | (self.replan == "interval")

    def status(self, memory: _Memory) -> Array:
        return first_failure(memory.counts.status(), Status.NOT_FINITE.when(~memory.finite))


def ucbvi(
    *,
    b_star: float,
    cost_scale: float = 1.0,
    bonus_scale: float = 1.0,
    confidence: Confidence = "practical",
    replan: Literal["interval", "doubling"] = "interval",
    delta: float = 0.05,
    slots: int | None = None,
    t_star: float | None = None,
    num_episodes: int | None = None,
    horizon: int | None = None,
    max_horizon: int | None = None,
    horizon_factor: float = 4.0,
    terminal_factor: float = 2.0,
) -> Agent:
    """UCBVI (Azar, Osband and Munos 2017) with a Bernstein bonus, on a tabular model.

    It runs under the finite-horizon reduction of Cohen et al. (2021), but it is not their learner,
    ULCVI, so their minimax bound is not claimed for it.

        Q_h = max(ĉ + P̂V_{h+1} − b, 0),    b = max(c₁ √(Var(P̂, V_{h+1}) ι / n), c₂ B ι / n)

    Here n is a pair's visits, or 1, and B = max(B*, `cost_scale`). Features are ignored.

    Args:
        b_star: B*, the largest optimal value.
        cost_scale: The unit of cost: the largest cost.
        bonus_scale: Multiplies b.
        confidence: "theory" is c₁ = 7, c₂ = 49 and ι = ln(2 S A H t / δ). "practical" is c₁ = 1,
            c₂ = 2 and ι = 1, and has no guarantee.
        replan: "doubling" keeps a plan until some pair's count has doubled.
        delta: δ.
        slots: As for `eb_ssp`.
        t_star, num_episodes, horizon, max_horizon, horizon_factor, terminal_factor: As for
            `lsvi_ucb`.
    """
    b_star = real("b_star", b_star)
    learner = Ucbvi.from_settings(
        locals() | {"bound": max(b_star, positive("cost_scale", cost_scale))}
    )
    return HorizonRule.from_settings(locals()).applied(learner, b_star, "ucbvi")
