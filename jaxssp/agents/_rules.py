"""How a frozen agent chooses, and the arrays as which a file keeps that."""

import abc
import dataclasses
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array

from jaxssp._core._numerics import least_index
from jaxssp._core._stored import Stored, by_path
from jaxssp._core._tree import pytree
from jaxssp.envs._spaces import FiniteSpace, Space, State

FORMAT_VERSION = 2


class Rule(abc.ABC):
    """A stationary policy, as a pytree. Unless it says otherwise, it is greedy.

    It chooses among the actions of `mask`, [A] bool, which need not be those of the space.
    """

    kind: ClassVar[str]  # Its name in a file.

    @abc.abstractmethod
    def q_values(self, space: Space, state: State, mask: Array) -> Array:
        """[A] As `Agent.q_values`."""

    @abc.abstractmethod
    def misfit(self, space: Space) -> str | None:
        """What the rule was made for, if its arrays do not fit a space like this one."""

    def choice(self, space: Space, key: Array, state: State, mask: Array) -> Array:
        """An action, or [A] probabilities. −1 or NaN if it knows no action that is available."""
        return least_index(self.q_values(space, state, mask), mask)

    def is_finite(self, space: Space, state: State, mask: Array) -> Array:
        """[] False if the choice in `state` rests on a NaN."""
        return ~jnp.isnan(self.q_values(space, state, mask)).any()

    def arrays(self) -> dict[str, Any]:
        return {name: array for name, array in vars(self).items() if array is not None}

    @classmethod
    def of(cls, arrays: dict[str, Any]) -> Self:
        """The inverse of `arrays`."""
        return cls(**arrays)

    @property
    def needs_agent(self) -> bool:
        """Whether it came from a file, and lacks code that `with_agent` takes from an agent."""
        return False

    def with_agent(self, agent: Any) -> "Rule":
        return self


@pytree
class TableRule(Rule):
    """The choice in each state of a finite problem."""

    choices: Array  # [S] actions, or [S, A] probabilities.
    values: Array | None = None  # [S, A] Q, if the agent had any.

    kind: ClassVar[str] = "table"

    def q_values(self, space: Space, state: State, mask: Array) -> Array:
        if self.values is None:
            raise NotImplementedError("this policy keeps no Q-values")
        return jnp.where(mask, jnp.asarray(self.values)[state], jnp.inf)

    def misfit(self, space: Space) -> str | None:
        shape = jnp.shape(self.choices if self.values is None else self.values)
        if isinstance(space, FiniteSpace) and shape == space.mask.shape[: len(shape)]:
            return None
        return f"a finite problem, with a table of shape {list(shape)}"

    def choice(self, space: Space, key: Array, state: State, mask: Array) -> Array:
        choice = jnp.asarray(self.choices)[state]
        if choice.ndim:
            kept = jnp.where(mask, choice, 0)
            return jnp.where((kept == choice).all() | ~mask.any(), choice, kept / kept.sum())
        second = -1 if self.values is None else Rule.choice(self, space, key, state, mask)
        return jnp.where(mask[choice] | ~mask.any(), choice, second)

    def is_finite(self, space: Space, state: State, mask: Array) -> Array:
        return jnp.bool_(True) if self.values is None else Rule.is_finite(self, space, state, mask)


@pytree
class MemoryRule(Rule):
    """An agent of which nothing more is known, acting on a memory that never changes."""

    agent: Any  # None if it came from a file, which holds no code.
    memory: Any

    kind: ClassVar[str] = "memory"

    def q_values(self, space: Space, state: State, mask: Array) -> Array:
        return self.agent.q_values(space, self.agent.opened(space, self.memory), state)

    def misfit(self, space: Space) -> str | None:
        return "an agent of your own: pass it to load_policy" if self.agent is None else None

    def choice(self, space: Space, key: Array, state: State, mask: Array) -> Array:
        return self.agent.act(space, self.agent.opened(space, self.memory), key, state)

    def is_finite(self, space: Space, state: State, mask: Array) -> Array:
        return jnp.bool_(True)

    def arrays(self) -> dict[str, Any]:
        return {f"memory{path}": array for path, array in by_path(self.memory).items()}

    @classmethod
    def of(cls, arrays: dict[str, Any]) -> Self:
        return cls(None, Stored({name.removeprefix("memory"): x for name, x in arrays.items()}))

    @property
    def needs_agent(self) -> bool:
        return self.agent is None

    def with_agent(self, agent: Any) -> "MemoryRule":
        return dataclasses.replace(self, agent=agent)
