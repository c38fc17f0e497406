"""The finite-horizon learner that `lsvi-ucb` and `lsvi-weighted` are both made from."""

import dataclasses
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array

from jaxssp._core._loops import replace_in_any_lane
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._status import Status
from jaxssp._core._tree import Scalar, pytree
from jaxssp.agents._reduction import Interval, Learner
from jaxssp.agents._storage import Storage
from jaxssp.agents.blocks import (
    Backup,
    Fit,
    Layers,
    LinearRule,
    Ridge,
    Sum,
    backward,
    first_failure,
    least_index,
    newton,
    value_iteration,
)
from jaxssp.envs._spaces import Space, State


@pytree
class LayeredMemory:
    data: Ridge
    fit: Fit  # The regression as it stood at the last plan.
    bonus: Array  # [] β at the last plan.
    layers: Layers  # The regression's parameters in each layer.
    novelty: Sum  # [] Σ ω ‖φ‖²_{Λ⁻¹} since the plan, with the plan's Λ and each step's weight ω.
    finite: Array  # [] bool: the plan has no NaN.
    fallbacks: Array | None = None  # [] int32: plans that fell back, if fixed points are sought.
    moments: Any = None  # [2, d] In lsvi-weighted, the weights that predict V₁(s') and V₁(s')².

    @classmethod
    def empty(cls, space: Space, data: Ridge, capacity: int, **own: Any) -> Self:
        """Before any step. `own` is `moments` or `fallbacks`, for a learner that keeps one."""
        fit = data.blank_fit(space)
        layers = Layers.empty(capacity, len(fit.constant(0.0)))
        return cls(data, fit, jnp.zeros(()), layers, Sum.zeros(), jnp.bool_(True), **own)

    def planned(
        self, space: Space, interval: Interval, regularizer: Scalar, bonus: Scalar, ceiling: Scalar
    ) -> tuple["LayeredMemory", Backup]:
        """The memory after a new plan, without `moments`, and the backup that the plan used."""
        fit, bonus = self.data.fit(space, regularizer), jnp.asarray(bonus, float)
        backup = self.data.backup(space, fit, bonus, ceiling)

        def recursion() -> Layers:
            last = fit.constant(interval.terminal_cost)
            return backward(backup.apply, last, interval.horizon, interval.capacity)

        if self.fallbacks is None:
            layers, fallbacks = recursion(), None
        else:
            if backup.linearize is None:
                point, settled = value_iteration(backup.apply, self.layers.first, interval.horizon)
            else:
                point, settled = newton(backup.linearize, self.layers.first)
            stationary = Layers.stationary(interval.capacity, point)
            layers = replace_in_any_lane(~settled, recursion, stationary)
            fallbacks = self.fallbacks + ~settled
        finite = fit.is_finite() & layers.is_finite() & jnp.isfinite(bonus)
        after = LayeredMemory(self.data, fit, bonus, layers, Sum.zeros(), finite, fallbacks)
        return after, backup


@usual_promotion
class LayeredLearner(Learner, Storage):
    """Plays the least Q_h = φᵀw_h − β ‖φ‖_{Λ⁻¹} of the plan in a `LayeredMemory`."""

    skips_padding: ClassVar[bool] = True

    def q_values(
        self, space: Space, memory: LayeredMemory, state: State, steps_left: Array
    ) -> Array:
        prediction = memory.fit.predict(space, memory.layers.at(steps_left), state)
        q_values = prediction - memory.bonus * memory.fit.width(space, state)
        return jnp.where(space.action_mask(state), q_values, jnp.inf)

    def act(self, space: Space, memory: LayeredMemory, state: State, steps_left: Array) -> Array:
        q_values = self.q_values(space, memory, state, steps_left)
        return least_index(q_values, space.action_mask(state))

    def frozen_rule(self, memory: LayeredMemory, steps_left: Array, bonus: bool) -> LinearRule:
        terms = [0, memory.bonus, 0] if bonus else None
        return LinearRule.of_fit(memory.fit, memory.layers.at(steps_left), terms)

    def grow(self, memory: LayeredMemory) -> LayeredMemory:
        return dataclasses.replace(memory, data=memory.data.grow())

    def status(self, memory: LayeredMemory) -> Array:
        return first_failure(memory.data.status(), Status.NOT_FINITE.when(~memory.finite))

    def diagnostics(self, memory: LayeredMemory) -> dict[str, Array]:
        fallbacks = {} if memory.fallbacks is None else {"fallback_plans": memory.fallbacks}
        return fallbacks | memory.data.diagnostics()
