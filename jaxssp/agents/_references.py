"""The uniform and the optimal agent, which do not learn, as baselines for those that do."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._tree import pytree, static
from jaxssp.agents._base import Agent, Memory, Transition, listed, uniform_action
from jaxssp.agents.blocks import least_index
from jaxssp.envs._base import Env, Reference
from jaxssp.envs._spaces import Space, State


class Memoryless(Agent):
    skips_padding: ClassVar[bool] = True

    def init(self, space: Space) -> Memory:
        return ()

    def plan(self, space: Space, memory: Memory, key: Array, state: State) -> Memory:
        return memory

    def observe(self, space: Space, memory: Memory, step: Transition) -> tuple[Memory, Array]:
        return memory, jnp.bool_(False)


@pytree
class _Uniform(Memoryless):
    name: str = static(default="uniform")

    def act(self, space: Space, memory: Memory, key: Array, state: State) -> Array:
        return uniform_action(jax.random.uniform(key, dtype=jnp.float32), space.action_mask(state))

    def policy(self, space: Space, memory: Memory, states: State = None) -> Array:
        """[states, A] probabilities, since this policy is random."""
        mask = jax.vmap(space.action_mask)(listed(space, states))
        return mask / jnp.maximum(mask.sum(axis=1, keepdims=True), 1)


@pytree
class _Optimal(Memoryless):
    reference: Reference
    name: str = static(default="optimal")

    def act(self, space: Space, memory: Memory, key: Array, state: State) -> Array:
        best, mask = self.reference.action(space, state), space.action_mask(state)
        actions = jnp.arange(space.num_actions, dtype=jnp.int32)
        gaps = jax.vmap(lambda action: self.reference.gap(space, state, action))(actions)
        return jnp.where(mask[best], best, least_index(gaps, mask))

    def require_suited(self, env: Env) -> None:
        if env.reference is None:  # Without a reference, there is nothing to compare.
            return
        own, structure = jax.tree.flatten(self.reference)
        other, other_structure = jax.tree.flatten(env.reference)
        if len({structure, other_structure}) > 1 or not all(
            np.shape(a) == np.shape(b) and np.allclose(a, b, atol=0, equal_nan=True)
            for a, b in zip(own, other, strict=True)
        ):
            raise ValueError(
                "this optimal agent was made for another problem: use agents.make('optimal', env)"
            )


def uniform() -> Agent:
    """Draw each action uniformly from the available ones."""
    return _Uniform()


def optimal(*, reference: Reference) -> Agent:
    """Play the optimal policy of `reference`, which is `env.reference`."""
    if not isinstance(reference, Reference):
        raise TypeError(f"reference must be a problem's .reference, not {type(reference).__name__}")
    return _Optimal(reference)
