"""What all problems with many goals share."""

import abc
import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._arguments import real
from jaxssp._core._tree import select
from jaxssp.envs._base import Env
from jaxssp.envs._goals._spaces import GoalSpace
from jaxssp.envs._spaces import State


class GoalEnv(Env):
    """A problem from `with_goals`. Its states are {"state": ..., "goal": ...}."""

    space: GoalSpace
    base: Env  # The moves, which are the same for every goal.
    _drawn: Any  # Where episodes get their goals.
    _spared: Any  # Likewise for the held-out goals, or None.

    @property
    def held_out(self) -> Self:
        """The same problem, with the held-out goals in place of the others."""
        if self._spared is None:
            raise ValueError("this problem holds no goals out: pass held_out= to envs.with_goals")
        swapped: Any = self
        return dataclasses.replace(swapped, _drawn=self._spared, _spared=self._drawn)

    @abc.abstractmethod
    def _move(self, key: Array, state: State, action: Array) -> tuple[State, Array]:
        """The next state and the cost, in `base`."""

    @abc.abstractmethod
    def _checked_goal(self, goal: Any) -> Any:
        """A caller's goal, as a state holds it. Raises ValueError if it is not a goal."""

    def step(self, key: Array, state: State, action: Array) -> tuple[State, Array, Array]:
        state = jax.tree.map(jnp.asarray, state)
        moved, cost = self._move(key, state["state"], action)
        done = self.space.is_reached(state)
        next_state = select(done, state, state | {"state": moved})
        return next_state, jnp.where(done, 0, cost), self.space.is_reached(next_state)


def held_out_share(count: int, share: float) -> np.ndarray:
    """The places of that share of `count` goals: at least one, and always the same ones."""
    share = real("held_out, as a share of the goals", share, 0, 1, exclusive=True)
    return np.random.RandomState(0).permutation(count)[: max(round(share * count), 1)]
