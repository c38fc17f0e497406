"""The agent that any other becomes once it is frozen."""

import dataclasses
import json
import os
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._archive import user_path, write_arrays
from jaxssp._core._arguments import require_concrete
from jaxssp._core._identity import has_own_code
from jaxssp._core._numerics import inverse_cdf
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._status import Status, first_failure
from jaxssp._core._tree import in_default_float, num_bytes, pytree, static
from jaxssp.agents._base import Agent, Memory, Transition, listed
from jaxssp.agents._origin import Origin, View
from jaxssp.agents._rules import FORMAT_VERSION, Rule, Table
from jaxssp.envs._features._tilings import require_shifts_as_stored
from jaxssp.envs._spaces import FiniteSpace, Space, State


@pytree
@usual_promotion
class Frozen(Agent):
    """A policy that never plans or learns, from `Agent.frozen` or `load_policy`.

    It acts on any problem with the features that it was learned on, and refuses others. Where
    states and actions have names, it goes by those. `policy` and `q_values` take None for its
    memory.
    """

    rule: Rule
    name: str = static()
    _origin: Origin | None = None  # None if it was stored by jaxssp 0.3.

    skips_padding: ClassVar[bool] = True

    def init(self, space: Space) -> Array:
        """[] int32: its `Status`."""
        return Status.OTHER_FEATURES.when(~self._has_features_of(space))

    def plan(self, space: Space, memory: Memory, key: Array, state: State) -> Memory:
        return memory

    def act(self, space: Space, memory: Memory, key: Array, state: State) -> Array:
        choice = self._choice(space, key, state)
        if choice.ndim:
            sums = jnp.cumsum(choice)
            drawn = inverse_cdf(jnp.where(sums < sums[-1], sums / sums[-1], 1), (), key)
            choice = jnp.where(jnp.isnan(sums[-1]), -1, drawn)
        fits = (
            self._has_features_of(space)
            if memory is None
            else memory != Status.OTHER_FEATURES.value
        )
        return jnp.where(fits, choice, -1)

    def observe(self, space: Space, memory: Memory, step: Transition) -> tuple[Memory, Array]:
        is_broken = ~self._is_finite(space, step.state) & step.valid
        return first_failure(memory, Status.NOT_FINITE.when(is_broken)), jnp.bool_(False)

    def status(self, memory: Memory) -> Array:
        return memory

    def q_values(self, space: Space, memory: Memory, state: State) -> Array:
        fits, view = self._has_features_of(space), self._view(space, state)
        q_values = self.rule.q_values(view.space, view.state, view.mask)
        return jnp.where(fits, _in_order(q_values, view, space, jnp.inf), jnp.nan)

    def policy(self, space: Space, memory: Memory, states: State = None) -> Array:
        fits, key = self._has_features_of(space), jax.random.key(0)
        choices = jax.vmap(lambda state: self._choice(space, key, state))(listed(space, states))
        return jnp.where(fits, choices, -1 if choices.ndim == 1 else jnp.nan)

    def frozen(self, space: Space, memory: Memory, *, bonus: bool = False) -> "Frozen":
        return self

    def moved_to(self, space: Space) -> "Frozen":
        """The same numbers, as if they had been learned in `space`, whose sizes they must fit.

        Use it where you know that the features are the same, but the policy cannot tell: as where
        a `Driver` is given vectors that you compute yourself.
        """
        self._require_sizes(space, space)
        return dataclasses.replace(self, _origin=_origin_of(space, self.rule))

    def _view(self, space: Space, state: State) -> View:
        if self._origin is None:
            return View(space, state, space.action_mask(state), None)
        return self._origin.view(space, state)

    def _choice(self, space: Space, key: Array, state: State) -> Array:
        """See `Rule.choice`. It is in the numbering of `space`."""
        view = self._view(space, state)
        choice = self.rule.choice(view.space, key, view.state, view.mask)
        if view.slots is None:
            return choice
        is_lost = ~view.mask.any() & space.action_mask(state).any()
        if choice.ndim:
            return jnp.where(is_lost, jnp.nan, _in_order(choice, view, space, 0))
        return jnp.where(is_lost | (choice < 0), -1, jnp.maximum(view.slots[choice], 0))

    def _is_finite(self, space: Space, state: State) -> Array:
        return self.rule.is_finite(*self._view(space, state)[:3])

    def _require_sizes(self, space: Space, own_space: Space) -> None:
        if (wanted := self.rule.misfit(own_space)) is not None:
            raise ValueError(
                f"this policy is for {wanted}, and the problem has {space.num_actions} actions and "
                f"d = {space.dim:,}. A stack of policies needs jax.vmap"
            )

    def _has_features_of(self, space: Space) -> Array:
        """[] bool. Where the answer is known now, and is no, it raises ValueError instead."""
        origin = self._origin
        self._require_sizes(space, space if origin is None else origin.space_for(space))
        if origin is None and not isinstance(self.rule, Table):
            require_shifts_as_stored(space.structure, "policy")
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((self, space))):
            if origin is None:
                return jnp.bool_(True)
            return (origin.differing(space) == 0) & ~origin.is_renumbered(space)
        with jax.core.eval_context():
            if origin is not None:
                self._require_values(origin, space)
            if isinstance(self.rule, Table) or (origin and origin.reordering(space)):
                self._require_actions(space)
            return jnp.bool_(True)

    def _require_values(self, origin: Origin, space: Space) -> None:
        if origin.is_renumbered(space):
            fault = "another map, or for states that have other names"
        elif differing := _compiled_unless_own(_differing, origin, space):
            fault = (
                "features of the same size, but with other values: they differ at "
                f"{differing} of the states that it keeps"
            )
        else:
            return
        raise ValueError(
            f"this policy is for {fault}. Build the problem as it was, or say that you mean it "
            "with policy.moved_to(env.space)"
        )

    def _require_actions(self, space: Any) -> None:
        if (is_stuck := np.asarray(_compiled_unless_own(_is_stuck, self, space))).any():
            labels, state = space._labels, int(is_stuck.argmax())
            name = labels.decoded()[0][state] if labels else state
            raise ValueError(f"this policy knows none of the actions that state {name!r} has")

    def _work_size(self, space: Space) -> int:
        return space.num_actions * (space.structure.active or space.dim)

    def _stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """What a file keeps: a header in JSON's types, and arrays by name."""
        header, arrays = ({}, {}) if self._origin is None else self._origin.stored()
        arrays = self.rule.arrays() | {f"origin_{name}": array for name, array in arrays.items()}
        return {"name": self.name, "kind": self.rule.kind, **header}, arrays

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.npz` file for `load_policy`. An old file is replaced whole or not at all."""
        require_concrete("Frozen.save", self)
        header, arrays = self._stored()
        arrays = {"policy_version": FORMAT_VERSION, "header": json.dumps(header), **arrays}
        write_arrays(user_path(path), arrays, compress=True)

    def settings(self) -> dict[str, Any]:
        return {"name": self.name}

    def __repr__(self) -> str:
        leaves = [leaf for leaf in jax.tree.leaves(self) if hasattr(leaf, "dtype")]
        return f"Agent({self.name!r}, {num_bytes(leaves):,} bytes)"


def freeze(agent: Agent, space: Space, memory: Memory, bonus: bool) -> Frozen:
    """See `Agent.frozen`."""
    if not isinstance(space, Space):
        raise TypeError(f"frozen needs a problem's .space, not {type(space).__name__}")
    memory = agent._own(space, memory)
    blank = jax.eval_shape(agent.init, space)
    ranks = [[jnp.ndim(leaf) for leaf in jax.tree.leaves(tree)] for tree in (memory, blank)]
    if ranks[0] != ranks[1]:
        raise ValueError(
            "this memory is not one seed's of this agent on this problem; of a sweep, "
            "take(0).agent_state is one"
        )
    rule = _compiled_unless_own(_with_bonus if bonus else _without_bonus, agent, space, memory)
    return Frozen(rule, f"frozen {agent.settings()['name']}", _origin_of(space, rule))


def _compiled_unless_own(jitted: Any, *arguments: Any) -> Any:
    """Call a jitted function; uncompiled for users' own classes, whose globals may have changed."""
    return (jitted.__wrapped__ if has_own_code(arguments) else jitted)(*arguments)


@jax.jit
@usual_promotion
def _with_bonus(agent: Agent, space: Space, memory: Memory) -> Rule:
    agent, space, memory = in_default_float((agent, space, memory))
    return agent._rule(space, memory, True)


@jax.jit
@usual_promotion
def _without_bonus(agent: Agent, space: Space, memory: Memory) -> Rule:
    agent, space, memory = in_default_float((agent._without_bonus(), space, memory))
    return agent._rule(space, memory, False)


def _origin_of(space: Space, rule: Rule) -> Origin:
    if isinstance(rule, Table):
        return Origin.of(space, is_table=True)
    return _compiled_unless_own(_origin_of_features, space)


@jax.jit
def _origin_of_features(space: Space) -> Origin:
    return Origin.of(in_default_float(space), is_table=False)


@jax.jit
def _differing(origin: Origin, space: Space) -> Array:
    return origin.differing(in_default_float(space))


@jax.jit
@usual_promotion
def _is_stuck(policy: Frozen, space: FiniteSpace) -> Array:
    """[S] Whether the policy has no choice among a state's actions."""
    states, key = jnp.arange(space.num_states), jax.random.key(0)
    choices = jax.vmap(lambda state: policy._choice(space, key, state))(states)
    return choices < 0 if choices.ndim == 1 else jnp.isnan(choices).any(axis=1)


def _in_order(values: Array, view: View, space: Space, blank: float) -> Array:
    """[A] Numbers for the policy's actions, in the numbering of `space`."""
    if view.slots is None:
        return values
    return jnp.full(space.num_actions + 1, blank, values.dtype).at[view.slots].set(values)[:-1]
