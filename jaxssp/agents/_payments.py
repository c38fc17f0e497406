"""Running totals of costs and episodes, from which `lsvi-adaptive` takes its scale of cost."""

import dataclasses
from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxssp._core._numerics import or_one
from jaxssp._core._tree import pytree
from jaxssp.agents._base import Transition
from jaxssp.agents.blocks import Sum, select


@pytree
class Payments:
    overall: Sum  # [2] Σ c and Σ c²
    steps: Array  # [] int32
    episodes: Array  # [] int32: the episodes that have ended.
    episode_steps: Array  # [] int32: the steps of the unfinished episode.
    foreign_steps: Array  # [] int32: steps whose action the agent would not have chosen.
    least: Array  # [] The least cost paid.
    largest: Array  # [] The largest.

    @classmethod
    def empty(cls) -> Self:
        zero = jnp.int32(0)
        return cls(Sum.zeros(2), zero, zero, zero, zero, jnp.array(jnp.inf, float), jnp.zeros(()))

    def add(self, step: Transition) -> "Payments":
        after = Payments(
            overall=self.overall.add(jnp.stack([step.cost, step.cost**2])),
            steps=self.steps + 1,
            episodes=self.episodes + step.at_goal,
            episode_steps=jnp.where(step.at_goal, 0, self.episode_steps + 1),
            foreign_steps=self.foreign_steps,
            least=jnp.minimum(self.least, step.cost),
            largest=jnp.maximum(self.largest, step.cost),
        )
        return select(step.valid, after, self)

    def noting(self, is_foreign: Array) -> "Payments":
        return dataclasses.replace(self, foreign_steps=self.foreign_steps + is_foreign)

    @property
    def is_from_log(self) -> Array:
        """Whether others chose so many of the actions that the agent's own choices are untested."""
        return self.foreign_steps > self.steps // 3

    @property
    def total(self) -> Array:
        return self.overall.value[0]

    @property
    def time(self) -> Array:
        """The number of steps plus 1, as a float that is safe to divide by."""
        return self.steps.astype(float) + 1

    @property
    def per_episode(self) -> Array:
        """The mean cost of an episode, counting the unfinished one."""
        return self.total / (self.episodes + 1)

    @property
    def per_step(self) -> Array:
        return self.total / self.time

    @property
    def lumpiness(self) -> Array:
        """ρ: 1 / T if all T steps of an episode cost the same, and 1 if one step costs all."""
        total = or_one(self.total)
        return jnp.minimum((self.episodes + 1) * (self.overall.value[1] / total) / total, 1)

    @property
    def unit(self) -> Array:
        """The unit of cost: the largest cost paid, or 1 while all have been 0.

        It is capped at the mean cost of an episode, so that a large cost that was paid once and
        then avoided stops setting the scale.
        """
        return or_one(jnp.minimum(self.largest, self.per_episode))

    @property
    def typical_episode(self) -> Array:
        """The mean cost of an episode, or 1 while nothing has been paid."""
        return or_one(self.per_episode)

    @property
    def least_step(self) -> Array:
        """The least cost that plans assume for a step, so that no loop looks free."""
        return self.unit / jnp.sqrt(self.time)

    @property
    def surcharge(self) -> Array:
        """ε, which plans add to every cost to raise the least one seen to `least_step`."""
        return jnp.maximum(self.least_step - self.least, 0)

    def overdue(self, dim: int) -> Array:
        """How far this episode has passed max(2, ln k) times the usual steps, in those steps.

        An episode of geometric length gets there once in k episodes, so whatever is done about it
        adds only a logarithm to the regret and the time. The first one's usual length is 4 `dim`.
        """
        episodes, so_far = self.episodes.astype(float), self.episode_steps.astype(float)
        earlier = (self.steps - self.episode_steps).astype(float)
        usual = jnp.where(episodes > 0, earlier / jnp.maximum(episodes, 1), 4 * dim)
        return jnp.maximum(so_far / usual - jnp.maximum(jnp.log(episodes + 1), 2), 0)

    def escape_chance(self, dim: int) -> Array:
        """The chance of a random action, which is 0 until an episode is overdue.

        From then on the chance rises to a half and drops to 0, again and again, since constant
        noise would miss a narrow goal.
        """
        return self.overdue(dim) % 2 / 4
