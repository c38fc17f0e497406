"""What least squares does only on one-hot features, where each pair has a regression of its own."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._numerics import or_one
from jaxssp._core._tree import pytree
from jaxssp.agents._base import Transition
from jaxssp.agents._outlook import Outlook
from jaxssp.agents.blocks import Fit, once

UNSEEN_COST_SHARE = 0.1
_NO_RIDGE = 1e-9


@pytree
class Hopes:
    """The sizes of the bonus in a plan for a table. Each pair's comes from its own variance.

    With one σ for all, a sure step that costs little would look free for millions of steps.
    """

    outlook: Outlook
    quadratic: Array  # [] The factor of the squared width.
    most_swing: Array  # [] A cost far above an episode's is too dear to try again.
    regularizer: Array  # [] λ

    @classmethod
    def none(cls) -> Self:
        zero = jnp.zeros(())
        return cls(Outlook(zero, zero, zero, zero, zero), zero, zero, jnp.ones(()))

    def fit(self, data: Any, squared_costs: Array, values: Array) -> Fit:
        """The regression on one-hot `data`, with each cost less its bonus under `values` [S]."""
        tries, means = data.visits.value, data.fit(None, _NO_RIDGE)
        onward, variance = means.moves.mean_and_variance(values)
        variance += jnp.maximum(squared_costs / or_one(tries) - means.costs**2, 0)
        # A few costs that were all alike do not show that the next will be.
        novelty, swing = 1 / (1 + tries), jnp.minimum(means.costs, self.most_swing)
        variance += UNSEEN_COST_SHARE * self.outlook.logarithm * novelty * swing**2
        fit = data.fit(None, self.regularizer)
        bonus = self.outlook.bonus(novelty, means.costs, onward, variance)
        return dataclasses.replace(fit, costs=fit.costs - bonus - self.quadratic * fit.widths**2)

    def refit(
        self, fit: Any, data: Any, squared_costs: Array, values: Array, step: Transition
    ) -> Fit:
        """`fit`, with the pair of `step` fitted again. The widths stay, to tell the plan's age."""

        def of_pair(table: Array) -> Array:
            return table[..., step.action, step.state] if table.ndim else table

        def put(table: Array, entry: Array) -> Array:
            action = jnp.where(step.valid, step.action, table.shape[-2])
            return table.at[..., action, step.state].set(entry, mode="drop")

        own: Any = self.fit(jax.tree.map(of_pair, data), of_pair(squared_costs), values)
        costs, moves = jax.tree.map(put, (fit.costs, fit.moves), once((own.costs, own.moves)))
        return dataclasses.replace(fit, costs=costs, moves=moves)
