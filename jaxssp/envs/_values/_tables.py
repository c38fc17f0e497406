"""A finite problem's arrays in JAX, with expectations and reachability over them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._loops import iterate
from jaxssp._core._numerics import matmul
from jaxssp._core._tree import in_default_float, pytree
from jaxssp.envs._base import Env
from jaxssp.envs._finite import FiniteEnv


@pytree
class Tables:
    costs: Array  # [S, A]
    mask: Array  # [S, A] bool
    targets: Array  # [S, A, K] int32
    chances: Array  # [S, A, K]
    hubs: Array | None  # [m, S + 1]

    def reached(self, values: Array, at_goal: Any) -> Array:
        """[S, A, K] The mean of `values` [S] at the next state, for each slot."""
        values = jnp.append(values, at_goal).astype(float)
        return (values if self.hubs is None else matmul(self.hubs, values))[self.targets]

    def away(self) -> Array:
        """[S, A, K] The chances, without those of a slot that stays put."""
        if self.hubs is not None:
            return self.chances
        states = jnp.arange(len(self.costs))[:, None, None]
        return jnp.where(self.targets == states, 0, self.chances)

    def changes(self, values: Array) -> Array:
        """[S, A, K] values(s') − values(s), on average after each slot.

        Sums of these keep a small gain beside a large value, where E[values(s')] would lose it.
        """
        ahead = jnp.append(values, 0)
        if self.hubs is None:
            return ahead[self.targets] - values[:, None, None]
        means = matmul(self.hubs, ahead)
        lost = (self.hubs * (ahead - means[:, None])).sum(axis=1)  # The rounding error of `means`.
        return (means[self.targets] - values[:, None, None]) + lost[self.targets]

    def least_error(self) -> Array:
        """[] The absolute error that is always allowed: the rounding of the least nonzero cost."""
        least = jnp.where(self.costs != 0, jnp.abs(self.costs), jnp.inf).min()
        return jnp.where(jnp.isinf(least), 0, jnp.finfo(least.dtype).eps * least)

    def expect(self, values: Array) -> Array:
        """[S, A] E[values(s')]"""
        return (self.chances * self.reached(values, 0)).sum(axis=2)

    def may_reach(self, marked: Array, goal: bool) -> Array:
        """[S, A] bool: the pair may lead to a `marked` state, or if `goal`, to the goal."""
        return ((self.chances > 0) & (self.reached(marked, goal) > 0)).any(axis=2)

    def only(self, policy: Array) -> "Tables":
        """The problem whose one action is that of `policy` [S]."""
        pairs = jnp.arange(len(policy))[:, None], policy[:, None]
        tables = (x[pairs] for x in (self.costs, self.mask, self.targets, self.chances))
        return Tables(*tables, self.hubs)  # type: ignore[call-arg]


def tables_of(env: Env, caller: str) -> Tables:
    if not isinstance(env, FiniteEnv) or env._chances is None:
        raise TypeError(f"{caller} needs a finite problem, not {type(env).__name__}")
    if env.batch_shape:
        raise ValueError(f"{caller} takes one problem: use jax.vmap for a stack")
    mask = env.space.mask & ~jnp.isposinf(env.costs)
    costs = jnp.where(mask, env.costs, 0)
    tables = Tables(costs, mask, env._targets, env._chances, env._hub_chances)
    return in_default_float(jax.tree.map(jnp.asarray, tables))


def until_same(step: Callable[[Array], Array], start: Array) -> Array:
    """The fixed point of `step` from `start`. `step` must change each entry at most once."""

    def advance(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        return (after := step(pair[0])), (after == pair[0]).all()

    return iterate(advance, (start, jnp.bool_(False)), lambda pair: pair[1], start.size + 1)[0]


def toward_goal(tables: Tables, allowed: Array) -> Array:
    """[S] The first action of a shortest possible path to the goal, or −1 if there is none."""

    def extend(policy: Array) -> Array:
        leads = allowed & tables.may_reach(policy >= 0, goal=True)
        found = (policy < 0) & leads.any(axis=1)
        return jnp.where(found, leads.argmax(axis=1), policy).astype(jnp.int32)

    return until_same(extend, jnp.full(len(allowed), -1, jnp.int32))
