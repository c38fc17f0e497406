"""LSVI with each step weighted by its variance, under the finite-horizon reduction."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxssp._core._arguments import positive, real
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._tree import Scalar, pytree
from jaxssp.agents import _shared_settings as shared
from jaxssp.agents._base import Agent, Transition
from jaxssp.agents._layered import LayeredLearner, LayeredMemory
from jaxssp.agents._reduction import HorizonRule, Interval
from jaxssp.agents._settings import setting, takes
from jaxssp.agents.blocks import inverse_variance
from jaxssp.envs._spaces import Space


@pytree
@usual_promotion
class LsviWeighted(LayeredLearner):
    """See `lsvi_weighted`."""

    b_star: float = shared.b_star()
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
    clip_factor: float = shared.clip_factor()

    def _beta(self, interval: Interval) -> Scalar:
        growth = jnp.log(interval.number.astype(float)) / jnp.log(self.grow_after)
        return self.bonus_scale * self.beta * jnp.sqrt(jnp.maximum(growth, 1))

    @property
    def _scale(self) -> Array:
        """The scale of V: B*, or 1 where B* is 0, so that dividing by it is safe."""
        return jnp.where(self.b_star > 0, self.b_star, 1.0)

    def init(self, space: Space, capacity: int) -> LayeredMemory:
        moments = jnp.zeros((2, space.dim))
        return LayeredMemory.empty(space, self.empty_sums(space), capacity, moments=moments)

    def plan(self, space: Space, memory: Any, key: Array, interval: Interval) -> LayeredMemory:
        regularizer, ceiling = self.regularizer / self._scale**2, self.clip_factor * self.b_star
        memory, backup = memory.planned(space, interval, regularizer, self._beta(interval), ceiling)
        values = backup.values(memory.layers.first)
        moments = [memory.data.regress(space, memory.fit, each) for each in (values, values**2)]
        return dataclasses.replace(memory, moments=jnp.stack(moments))

    def observe(
        self, space: Space, memory: LayeredMemory, step: Transition
    ) -> tuple[LayeredMemory, Array]:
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
