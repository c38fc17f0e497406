"""How a frozen agent chooses, and the arrays as which a file keeps that."""

import abc
import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._numerics import inverse_cdf, least_index
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._stored import Stored, by_path
from jaxssp._core._tree import pytree
from jaxssp.envs._spaces import FiniteSpace, Space, State

FORMAT_VERSION = 1


class Rule(abc.ABC):
    """A stationary policy, as a pytree. Unless it says otherwise, it is greedy."""

    kind: ClassVar[str]  # Its name in a file.

    @abc.abstractmethod
    def q_values(self, space: Space, state: State) -> Array:
        """[A] As `Agent.q_values`."""

    @abc.abstractmethod
    def misfit(self, space: Space) -> str | None:
        """What the rule was made for, if that is not a space like this one."""

    def act(self, space: Space, key: Array, state: State) -> Array:
        return least_index(self.q_values(space, state), space.action_mask(state))

    def policy(self, space: Space, states: State) -> Array:
        """As `Agent.policy`."""
        return jax.vmap(lambda state: self.act(space, jax.random.key(0), state))(states)

    def is_finite(self, space: Space, state: State) -> Array:
        """[] False if the choice in `state` rests on a NaN."""
        return ~jnp.isnan(self.q_values(space, state)).any()

    def arrays(self) -> dict[str, Any]:
        return {name: array for name, array in vars(self).items() if array is not None}

    @classmethod
    def of(cls, arrays: dict[str, Any]) -> Self:
        """The inverse of `arrays`."""
        return cls(**arrays)


@pytree
@usual_promotion
class Table(Rule):
    """The choice in each state of a finite problem."""

    choices: Array  # [S] actions, or [S, A] probabilities.
    values: Array | None = None  # [S, A] Q, if the agent had any.

    kind: ClassVar[str] = "table"

    def q_values(self, space: Space, state: State) -> Array:
        if self.values is None:
            raise NotImplementedError("this policy keeps no Q-values")
        return jnp.asarray(self.values)[state]

    def misfit(self, space: Space) -> str | None:
        shape = jnp.shape(self.choices if self.values is None else self.values)
        if isinstance(space, FiniteSpace) and shape == space.mask.shape[: len(shape)]:
            return None
        return f"a finite problem, with a table of shape {list(shape)}"

    def act(self, space: Space, key: Array, state: State) -> Array:
        choice = jnp.asarray(self.choices)[state]
        if choice.ndim == 0:
            return choice
        sums = jnp.cumsum(choice)
        return inverse_cdf(jnp.where(sums < sums[-1], sums / sums[-1], 1), (), key)

    def policy(self, space: Space, states: State) -> Array:
        return jnp.asarray(self.choices)[states]

    def is_finite(self, space: Space, state: State) -> Array:
        return jnp.bool_(True) if self.values is None else Rule.is_finite(self, space, state)


@pytree
class Whole(Rule):
    """An agent of which nothing more is known, acting on a memory that never changes."""

    agent: Any  # None if it came from a file, which holds no code.
    memory: Any

    kind: ClassVar[str] = "memory"

    def q_values(self, space: Space, state: State) -> Array:
        return self.agent.q_values(space, self.agent._own(space, self.memory), state)

    def misfit(self, space: Space) -> str | None:
        return "an agent of your own: pass it to load_policy" if self.agent is None else None

    def act(self, space: Space, key: Array, state: State) -> Array:
        return self.agent.act(space, self.agent._own(space, self.memory), key, state)

    def is_finite(self, space: Space, state: State) -> Array:
        return jnp.bool_(True)

    def arrays(self) -> dict[str, Any]:
        return {f"memory{path}": array for path, array in by_path(self.memory).items()}

    @classmethod
    def of(cls, arrays: dict[str, Any]) -> Self:
        return cls(None, Stored({name.removeprefix("memory"): x for name, x in arrays.items()}))

    def with_agent(self, agent: Any) -> "Whole":
        return dataclasses.replace(self, agent=agent)
