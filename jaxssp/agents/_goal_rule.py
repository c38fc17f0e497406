"""What a frozen agent plays on a finite problem with many goals."""

import contextlib
from collections.abc import Callable
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxssp._core._tree import pytree
from jaxssp.agents._rules import Rule, TableRule
from jaxssp.envs._goals._spaces import ListedGoals
from jaxssp.envs._spaces import FiniteSpace, Space, State

_AT_A_TIME = 256  # States.


@pytree
class GoalTable(Rule):
    """A `TableRule` for each goal. Its space is that of the states alone."""

    rows: Array  # [S] The row of each state as a goal, or −1.
    choices: Array  # [G, S] actions, or [G, S, A] probabilities.
    values: Array | None = None  # [G, S, A]

    kind: ClassVar[str] = "goals"

    @classmethod
    def of_tables(cls, space: ListedGoals, table_for: Callable[[Array], TableRule]) -> Self:
        tables = lax.map(table_for, space.goals)
        return cls(space.rows, tables.choices, tables.values)

    def _flat(self, state: State) -> tuple[TableRule, Array, Array]:
        """One table for all the goals, the place of `state` in it, and whether it has one."""
        parts = jax.tree.map(
            lambda x: jnp.reshape(x, (-1, *x.shape[2:])), (self.choices, self.values)
        )
        row = jnp.asarray(self.rows)[state["goal"]]
        return TableRule(*parts), row * len(self.rows) + state["state"], row >= 0

    def q_values(self, space: Space, state: State, mask: Array) -> Array:
        table, place, is_known = self._flat(state)
        return jnp.where(is_known, table.q_values(space, place, mask), jnp.nan)

    def choice(self, space: Space, key: Array, state: State, mask: Array) -> Array:
        table, place, is_known = self._flat(state)
        choice = table.choice(space, key, place, mask)
        return jnp.where(is_known, choice, jnp.nan if choice.ndim else -1)

    def is_finite(self, space: Space, state: State, mask: Array) -> Array:
        table, place, _ = self._flat(state)
        return table.is_finite(space, place, mask)

    def misfit(self, space: Space) -> str | None:
        shape = jnp.shape(self.choices if self.values is None else self.values)
        if isinstance(space, FiniteSpace) and shape[1:] == space.mask.shape[: len(shape) - 1]:
            return None
        return f"a finite problem with many goals, with a table of shape {list(shape)}"


def tabulated(rule: Rule, space: Space, states: State) -> TableRule:
    """What `rule` does in `states`, which stand for all those of a finite problem."""

    def read(state: State) -> TableRule:
        mask, values = space.action_mask(state), None
        with contextlib.suppress(NotImplementedError):
            values = rule.q_values(space, state, mask)
        return TableRule(rule.choice(space, jax.random.key(0), state, mask), values)

    return rule if isinstance(rule, TableRule) else lax.map(read, states, batch_size=_AT_A_TIME)
