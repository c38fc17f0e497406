"""What `lsvi-ucb` and `lsvi-weighted` share: playing the layers of a regression, less a bonus."""

import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxssp._core._promotion import usual_promotion
from jaxssp._core._status import Status
from jaxssp.agents._reduction import Learner
from jaxssp.agents.blocks import LinearRule, first_failure, least_index
from jaxssp.envs._spaces import Space, State


@usual_promotion
class LayeredLearner(Learner):
    """Plays the least Q_h = φᵀw_h − β ‖φ‖_{Λ⁻¹}.

    Its memory has the sums as `data`, and the last plan as `fit`, `layers`, `bonus` and `finite`.
    """

    skips_padding: ClassVar[bool] = True

    def q_values(self, space: Space, memory: Any, state: State, steps_left: Array) -> Array:
        prediction = memory.fit.predict(space, memory.layers.at(steps_left), state)
        q_values = prediction - memory.bonus * memory.fit.width(space, state)
        return jnp.where(space.action_mask(state), q_values, jnp.inf)

    def act(self, space: Space, memory: Any, state: State, steps_left: Array) -> Array:
        q_values = self.q_values(space, memory, state, steps_left)
        return least_index(q_values, space.action_mask(state))

    def frozen_rule(self, memory: Any, steps_left: Array, bonus: bool) -> LinearRule:
        terms = [0, memory.bonus, 0] if bonus else None
        return LinearRule.of_fit(memory.fit, memory.layers.at(steps_left), terms)

    def grow(self, memory: Any) -> Any:
        return dataclasses.replace(memory, data=memory.data.grow())

    def status(self, memory: Any) -> Array:
        return first_failure(memory.data.status(), Status.NOT_FINITE.when(~memory.finite))
