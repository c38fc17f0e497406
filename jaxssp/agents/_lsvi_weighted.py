"""LSVI with each step weighted by its variance, under the finite-horizon reduction."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxssp._core._arguments import positive, real
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._tree import pytree
from jaxssp.agents import _shared_settings as shared
from jaxssp.agents._base import Agent, Transition
from jaxssp.agents._layered import LayeredLearner
from jaxssp.agents._reduction import HorizonRule, Interval
from jaxssp.agents._settings import setting, takes
from jaxssp.agents.blocks import Fit, Layers, Ridge, Sum, backward, inverse_variance
from jaxssp.envs._spaces import Space


@pytree
class _Memory:
    data: Ridge
    fit: Fit  # The regression as it stood at the last plan.
    bonus: Array  # [] β at the last plan.
    layers: Layers
    moments: Array  # [2, d] The weights that predict V(s') and V(s')², for the first layer's V.
    novelty: Sum  # [] Σ x² / σ² since the plan.
    finite: Array  # [] bool: the plan has no NaN.


@pytree
@usual_promotion
class LsviWeighted(LayeredLearner, shared.Storage):
    """See `lsvi_weighted`."""

    b_star: float = setting(check=real, doc=shared.B_STAR)
    bonus_scale: float = setting(1.0, real, "Multiplies β.")
    beta: float = setting(2.0, real, "β at first. It counts standard deviations.")
    grow_after: float = setting(
        2000.0,
        functools.partial(real, low=1, exclusive=True),
        "In an interval m past this one, β is larger by √(ln m / ln `grow_after`). That brings "
        "back an action whose first tries went badly.",
    )
    regularizer: float = setting(1.0, positive, "The 1 in I / B*².")
    least_deviation: float = shared.least_deviation()
    replan_after: float = setting(
        0.25, real, "The next interval gets a new plan once Σ x² / σ² since the last passes this."
    )
    clip_factor: float = setting(3.0, positive, "The 3 in 3B*.")

    def _beta(self, interval: Interval) -> Array:
        growth = jnp.log(interval.number.astype(float)) / jnp.log(self.grow_after)
        return jnp.asarray(self.bonus_scale * self.beta * jnp.sqrt(jnp.maximum(growth, 1)), float)

    @property
    def _scale(self) -> Array:
        """B*, unless the best policy is free."""
        return jnp.where(self.b_star > 0, self.b_star, 1.0)

    def init(self, space: Space, capacity: int) -> _Memory:
        data = self.empty_sums(space)
        fit = data.blank_fit(space)
        layers = Layers.empty(capacity, len(fit.constant(0.0)))
        moments = jnp.zeros((2, space.dim))
        return _Memory(data, fit, jnp.zeros(()), layers, moments, Sum.zeros(), jnp.bool_(True))

    def plan(self, space: Space, memory: _Memory, key: Array, interval: Interval) -> _Memory:
        data, bonus = memory.data, self._beta(interval)
        fit = data.fit(space, self.regularizer / self._scale**2)
        backup = data.backup(space, fit, bonus, self.clip_factor * self.b_star)
        last = fit.constant(interval.terminal_cost)
        layers = backward(backup.apply, last, interval.horizon, interval.capacity)
        values = backup.values(layers.first)
        moments = jnp.stack([data.regress(space, fit, target) for target in (values, values**2)])
        finite = fit.is_finite() & layers.is_finite() & jnp.isfinite(bonus)
        return _Memory(data, fit, bonus, layers, moments, Sum.zeros(), finite)

    def observe(self, space: Space, memory: _Memory, step: Transition) -> tuple[_Memory, Array]:
        fit = memory.fit
        mean, square = (fit.linear(space, w, step.state)[step.action] for w in memory.moments)
        width = fit.width(space, step.state)[step.action]
        weight = inverse_variance(
            mean, square, memory.bonus * width, self._scale, self.least_deviation
        )
        novelty = memory.novelty.add(weight * width**2, step.valid)
        data = memory.data.add(space, step, weight)
        memory = dataclasses.replace(memory, data=data, novelty=novelty)
        return memory, novelty.value > self.replan_after

    def diagnostics(self, memory: _Memory) -> dict[str, Array]:
        return memory.data.diagnostics()


@takes(LsviWeighted, HorizonRule)
def lsvi_weighted(**settings: Any) -> Agent:
    """Variance-weighted LSVI, after LSVI-UCB++ (He et al. 2023), under `lsvi_ucb`'s reduction.

        Λ = I / B*² + Σ φφᵀ / σ²,    w_h = Λ⁻¹ Σ φ (c + V_{h+1}(s')) / σ²
        Q_h = φᵀw_h − β x,           V_h = [min_a Q_h]_[0, 3B*],    x = ‖φ‖_{Λ⁻¹}

    A step's σ² is from `blocks.inverse_variance`, under the plan in force and its first layer's V.
    This is a simplification with no theorem. Its bonus shrinks with the variance, so unlike that of
    `lsvi_ucb` it does not add up to more as T* grows.

    >>> lsvi_weighted(b_star=3.0, t_star=6.0, num_episodes=1000).horizon
    200
    """
    learner = LsviWeighted.from_settings(settings)
    return HorizonRule.from_settings(settings).applied(learner, learner.b_star, "lsvi-weighted")
