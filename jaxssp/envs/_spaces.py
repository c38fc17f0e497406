"""What an agent may see of a problem: its features, and which actions exist."""

import abc
import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import GetAttrKey, Partial

from jaxssp._core._identity import built_in
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._tree import pytree, static
from jaxssp.envs._features._base import Features, spread
from jaxssp.envs._features._structures import Copies, Dense, OneHot, Sparse, Structure
from jaxssp.envs._labels import Labels
from jaxssp.envs._spreading import with_spread

State = Any
"""An int32 index in a finite problem; any pytree of arrays otherwise."""


class Space(abc.ABC):
    """All that an agent knows of a problem beforehand: features, and which actions exist."""

    @property
    @abc.abstractmethod
    def num_actions(self) -> int: ...

    @property
    @abc.abstractmethod
    def dim(self) -> int: ...

    @abc.abstractmethod
    def features(self, state: State) -> Array:
        """[A, d] φ(state, ·)."""

    @abc.abstractmethod
    def action_mask(self, state: State) -> Array:
        """[A] bool: the action is available."""

    def active(self, state: State) -> tuple[Array, Array]:
        """[m] int32 indices and [m] values: the active ones of the k features that actions copy.

        Only sparse features say that, and one-hot ones, where the index is the state itself.
        """
        raise ValueError("these features are not sparse: see envs.sparse_features")

    def active_features(self, state: State) -> Array:
        """[m] The indices of `active` alone, where the features all have one value."""
        if not self.structure.is_binary:
            raise ValueError("these sparse features differ in value: read them with space.active")
        return self.active(state)[0]

    @property
    def structure(self) -> Structure:
        """How the features are kept, and the arithmetic that this makes cheap."""
        return Dense(self.num_actions, self.dim)

    def compact(self, state: State) -> Array:
        """The features of `state`, in the compact form of `structure`."""
        return self.features(state).T

    @property
    def planning_size(self) -> int:
        """Roughly how many numbers a pass over all states touches. It sizes a sweep's tiles."""
        return 1024 * self.num_actions * self.dim


@pytree
class StateFeatures:
    """A table in which each action has a copy of its state's features, kept without the copies."""

    values: Array  # [S, k]


@pytree
class ActiveFeatures:
    """Likewise, where each state has m features that are not 0."""

    indices: Array  # [S, m] int32
    value: Array  # [S, m], or [] if all have one value.
    size: int = static()  # k
    is_reshifted: bool = static(default=False)  # See `Sparse`.

    @property
    def is_binary(self) -> bool:
        return np.ndim(self.value) < np.ndim(self.indices)

    @property
    def values(self) -> Array:
        """[S, k]"""
        values = self.value[..., None, None] if self.is_binary else self.value
        one_state = functools.partial(spread, size=self.size)
        return jnp.vectorize(one_state, signature="(m),(n)->(k)")(self.indices, values)


Copied = StateFeatures | ActiveFeatures


@built_in
@usual_promotion
@dataclasses.dataclass(frozen=True, eq=False)
class FiniteSpace(Space):
    """States 0 to S − 1, and the goal S, where features are zero and any action will do."""

    table: Any  # [S, A, d] Features; None stands for one-hot features, with d = S·A.
    mask: Array  # [S, A] bool
    max_successors: int  # No pair leads to more next states; it sizes count tables.
    has_random_costs: bool = False  # A pair may not always pay the same.
    _labels: Labels | None = None  # None if states and actions have only numbers.
    _checksum: Any = None  # [] uint32: of its labels or its map; 0 or None if it has neither.

    @property
    def num_states(self) -> int:
        return self.mask.shape[-2]

    @property
    def num_actions(self) -> int:
        return self.mask.shape[-1]

    @property
    def dim(self) -> int:
        return self.structure.dim

    @property
    def _kept(self) -> Array | Copied | None:
        """`table`, as it was given."""
        return vars(self)["table"]

    @property
    def structure(self) -> Structure:
        kept, actions = self._kept, self.num_actions
        if kept is None:
            return OneHot(actions, self.num_states * actions)
        if isinstance(kept, ActiveFeatures):
            return Sparse(
                actions,
                actions * kept.size,
                kept.indices.shape[-1],
                kept.is_binary,
                kept.is_reshifted,
            )
        if isinstance(kept, StateFeatures):
            return Copies(actions, actions * kept.values.shape[-1])
        return Dense(actions, kept.shape[-1])

    @property
    def planning_size(self) -> int:
        per_pair = 8 * self.max_successors if self._kept is None else self.dim
        return self.num_states * self.num_actions * per_pair

    def compact(self, state: State) -> Array:
        kept = self._kept
        if kept is None:
            return state
        if isinstance(kept, ActiveFeatures):
            vector = spread(*self.active(state), kept.size)
            return jnp.where(state < self.num_states, vector, 0)[:, None]
        rows = kept.values[:, None] if isinstance(kept, StateFeatures) else kept
        return jnp.where(state < self.num_states, jnp.asarray(rows)[state], 0).T

    def compact_table(self) -> Array:
        """The compact features of all the states. Not for one-hot features."""
        kept: Any = self._kept
        return jnp.transpose(kept.values[:, None] if isinstance(kept, Copied) else kept)

    def features(self, state: State) -> Array:
        return self.structure.expanded(self.compact(state))

    def active(self, state: State) -> tuple[Array, Array]:
        kept, state = self._kept, jnp.minimum(state, self.num_states - 1).astype(jnp.int32)
        if isinstance(kept, ActiveFeatures):
            values = jnp.broadcast_to(kept.value, kept.indices.shape)
            return jnp.asarray(kept.indices)[state], values[state]
        return (state[None], jnp.ones(1)) if kept is None else Space.active(self, state)

    def action_mask(self, state: State) -> Array:
        return jnp.asarray(self.mask)[state] | (state >= self.num_states)


@usual_promotion
def _whole_table(space: FiniteSpace) -> Array | None:
    kept = space._kept
    if not isinstance(kept, Copied):
        return kept
    values = kept.values
    copies = jnp.eye(space.num_actions, dtype=values.dtype)[:, :, None]
    table = copies * values[..., None, None, :]
    return table.reshape(*table.shape[:-2], -1)


def _keep_table(space: FiniteSpace, table: Any) -> None:
    vars(space)["table"] = table


def _children(space: FiniteSpace) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
    arrays = [(GetAttrKey("table"), space._kept), (GetAttrKey("mask"), space.mask)]
    arrays.append((GetAttrKey("_checksum"), space._checksum))
    return arrays, (space.max_successors, space.has_random_costs, space._labels)


def _from_children(settings: tuple[Any, ...], arrays: Any) -> FiniteSpace:
    (table, mask, checksum), (successors, is_random, labels) = arrays, settings
    return FiniteSpace(table, mask, successors, is_random, labels, checksum)


# The table may be given as `Copied`. Its copies are then made only for one who reads it.
FiniteSpace.table = property(_whole_table, _keep_table)
jax.tree_util.register_pytree_with_keys(FiniteSpace, _children, _from_children)


@pytree
class FunctionSpace(Space):
    """Features and action masks that are computed, not looked up."""

    _features: Features  # Of a state, for each action to copy. If `Dense`, they give [A, d].
    _mask: Partial | None
    _layout: Dense | Copies = static()
    _examples: Partial | None = None  # Given this space, it returns a few states: see `_examples`.
    _input: str | None = static(default=None)  # The part that features and mask are given.

    @property
    def num_actions(self) -> int:
        return self._layout.num_actions

    @property
    def dim(self) -> int:
        return self._layout.dim

    @property
    def structure(self) -> Structure:
        return self._layout

    def compact(self, state: State) -> Array:
        if isinstance(self._layout, Sparse):
            return spread(*self.active(state), self._layout.size)[:, None]
        return jnp.atleast_2d(jnp.asarray(self._features(self._input_of(state)), float)).T

    def _input_of(self, state: State) -> Any:
        return state if self._input is None else state[self._input]

    def _of_inputs(self) -> "FunctionSpace":
        """The space whose states are what this one's features are given."""
        return dataclasses.replace(self, _input=None)

    def _example_inputs(self) -> Any:
        assert self._examples is not None
        states = self._input_of(self._examples(self))
        return with_spread(states, self._features)

    def active(self, state: State) -> tuple[Array, Array]:
        if isinstance(self._layout, Sparse):
            return self._features.active(self._input_of(state))
        return Space.active(self, state)

    def features(self, state: State) -> Array:
        return self._layout.expanded(self.compact(state))

    def action_mask(self, state: State) -> Array:
        if self._mask is None:
            return jnp.ones(self.num_actions, bool)
        return jnp.asarray(self._mask(self._input_of(state)), bool)
