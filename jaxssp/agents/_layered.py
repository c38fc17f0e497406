"""The finite-horizon learner that `lsvi-ucb` and `lsvi-weighted` are both made from."""

import abc
import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxssp._core._promotion import usual_promotion
from jaxssp._core._status import Status
from jaxssp._core._tree import Scalar, pytree
from jaxssp.agents._reduction import Interval, Learner
from jaxssp.agents._shared_settings import Storage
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
    fallbacks: Array | None = None  # [] int32: plans that sought a fixed point and found none.
    moments: Any = None  # [2, d] In lsvi-weighted, the weights that predict V₁(s') and V₁(s')².


@usual_promotion
class LayeredLearner(Learner, Storage):
    """Plans by backward recursion, and plays the least Q_h = φᵀw_h − β ‖φ‖_{Λ⁻¹}."""

    b_star: float
    clip_factor: float

    skips_padding: ClassVar[bool] = True

    @abc.abstractmethod
    def _lambda(self) -> Scalar:
        """λ, the regression's regularizer."""

    @abc.abstractmethod
    def _beta(self, dim: int, interval: Interval) -> Scalar:
        """β for this interval, with `bonus_scale` applied."""

    @property
    def _ceiling(self) -> Scalar:
        return self.clip_factor * self.b_star

    def init(self, space: Space, capacity: int) -> LayeredMemory:
        data = self.empty_sums(space)
        fit = data.blank_fit(space)
        layers = Layers.empty(capacity, len(fit.constant(0.0)))
        return LayeredMemory(data, fit, jnp.zeros(()), layers, Sum.zeros(), jnp.bool_(True))

    def plan(
        self, space: Space, memory: LayeredMemory, key: Array, interval: Interval
    ) -> LayeredMemory:
        fit = memory.data.fit(space, self._lambda())
        bonus = jnp.asarray(self._beta(space.dim, interval), float)
        backup = memory.data.backup(space, fit, bonus, self._ceiling)
        memory = self._with_layers(space, dataclasses.replace(memory, fit=fit), backup, interval)
        finite = fit.is_finite() & memory.layers.is_finite() & jnp.isfinite(bonus)
        return dataclasses.replace(memory, bonus=bonus, novelty=Sum.zeros(), finite=finite)

    @abc.abstractmethod
    def _with_layers(
        self, space: Space, memory: LayeredMemory, backup: Backup, interval: Interval
    ) -> LayeredMemory:
        """`memory` with the new plan's layers. Its `fit` is new already, and gave `backup`."""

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


def recursion(fit: Fit, backup: Backup, interval: Interval) -> Layers:
    """The parameters of every layer, by backups from the terminal cost."""
    last = fit.constant(interval.terminal_cost)
    return backward(backup.apply, last, interval.horizon, interval.capacity)
