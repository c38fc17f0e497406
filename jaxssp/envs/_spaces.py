"""What an agent may see of a problem: its features, and which actions exist."""

import abc
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import GetAttrKey, Partial

from jaxssp._core._identity import built_in
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._tree import pytree, static
from jaxssp.envs._features._sparse import spread
from jaxssp.envs._features._structures import Copies, Dense, OneHot, Sparse, Structure
from jaxssp.envs._labels import Labels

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

    def active_features(self, state: State) -> Array:
        """[m] int32: which of the k features that each action copies are active in `state`.

        Only sparse features say that, and one-hot ones, where it is the state itself.
        """
        raise ValueError("these features are not sparse: see envs.sparse_features")

    @property
    def _structure(self) -> Structure:
        return Dense(self.num_actions, self.dim)

    def _compact(self, state: State) -> Array:
        """The features of `state`, in the compact form of `_structure`."""
        return self.features(state).T

    @property
    def _planning_size(self) -> int:
        """Roughly how many numbers a pass over all states touches. It sizes a sweep's tiles."""
        return 1024 * self.num_actions * self.dim


@pytree
class StateFeatures:
    """A table in which each action has a copy of its state's features, kept without the copies."""

    values: Array  # [S, k]


@pytree
class ActiveFeatures:
    """Likewise, where each state has m features of one value, and the others are 0."""

    indices: Array  # [S, m] int32
    value: Array  # []
    size: int = static()  # k
    is_reshifted: bool = static(default=False)  # See `Sparse`.

    @property
    def values(self) -> Array:
        """[S, k]"""
        one_table = jax.vmap(lambda indices, value: spread(indices, self.size, value), (0, None))
        return jnp.vectorize(one_table, signature="(s,m),()->(s,k)")(self.indices, self.value)


Copied = StateFeatures | ActiveFeatures


@built_in
@usual_promotion
@dataclasses.dataclass(frozen=True, eq=False)
class FiniteSpace(Space):
    """States 0 to S − 1, and the goal S, where features are zero and any action will do."""

    table: Any  # [S, A, d] Features; None stands for one-hot features, with d = S·A.
    mask: Array  # [S, A] bool
    max_successors: int  # No pair leads to more next states; it sizes count tables.
    _has_random_costs: bool = False  # A pair may not always pay the same.
    _labels: Labels | None = None  # None if states and actions have only numbers.

    @property
    def num_states(self) -> int:
        return self.mask.shape[-2]

    @property
    def num_actions(self) -> int:
        return self.mask.shape[-1]

    @property
    def dim(self) -> int:
        return self._structure.dim

    @property
    def _kept(self) -> Array | Copied | None:
        """`table`, as it was given."""
        return vars(self)["table"]

    @property
    def _structure(self) -> Structure:
        kept, actions = self._kept, self.num_actions
        if kept is None:
            return OneHot(actions, self.num_states * actions)
        if isinstance(kept, ActiveFeatures):
            return Sparse(actions, actions * kept.size, kept.indices.shape[-1], kept.is_reshifted)
        if isinstance(kept, StateFeatures):
            return Copies(actions, actions * kept.values.shape[-1])
        return Dense(actions, kept.shape[-1])

    @property
    def _planning_size(self) -> int:
        per_pair = 8 * self.max_successors if self._kept is None else self.dim
        return self.num_states * self.num_actions * per_pair

    def _compact(self, state: State) -> Array:
        kept = self._kept
        if kept is None:
            return state
        if isinstance(kept, ActiveFeatures):
            vector = spread(self.active_features(state), kept.size, kept.value)
            return jnp.where(state < self.num_states, vector, 0)[:, None]
        rows = kept.values[:, None] if isinstance(kept, StateFeatures) else kept
        return jnp.where(state < self.num_states, jnp.asarray(rows)[state], 0).T

    def _compact_batch(self) -> Array:
        """The compact features of all the states. Not for one-hot features."""
        kept: Any = self._kept
        return jnp.transpose(kept.values[:, None] if isinstance(kept, Copied) else kept)

    def features(self, state: State) -> Array:
        return self._structure.expanded(self._compact(state))

    def active_features(self, state: State) -> Array:
        kept, state = self._kept, jnp.minimum(state, self.num_states - 1).astype(jnp.int32)
        if isinstance(kept, ActiveFeatures):
            return jnp.asarray(kept.indices)[state]
        return state[None] if kept is None else Space.active_features(self, state)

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
    return arrays, (space.max_successors, space._has_random_costs, space._labels)


def _from_children(settings: tuple[Any, ...], arrays: Any) -> FiniteSpace:
    table, mask = arrays
    return FiniteSpace(table, mask, *settings)


# The table may be given as `Copied`. Its copies are then made only for one who reads it.
FiniteSpace.table = property(_whole_table, _keep_table)
jax.tree_util.register_pytree_with_keys(FiniteSpace, _children, _from_children)


@pytree
@usual_promotion
class FunctionSpace(Space):
    """Features and action masks that are computed, not looked up."""

    _features: Partial  # It gives [A, d]; [k] for each action to copy; or if sparse, [m] indices.
    _mask: Partial | None
    _layout: Dense | Copies = static()
    _examples: Partial | None = None  # Given this space, it returns a few states: see `_examples`.
    _input: str | None = static(default=None)  # The key of the part that the features are given.

    @property
    def num_actions(self) -> int:
        return self._layout.num_actions

    @property
    def dim(self) -> int:
        return self._layout.dim

    @property
    def _structure(self) -> Structure:
        return self._layout

    def _compact(self, state: State) -> Array:
        if isinstance(self._layout, Sparse):
            return spread(self.active_features(state), self._layout.size)[:, None]
        return jnp.atleast_2d(jnp.asarray(self._features(self._input_of(state)), float)).T

    def _input_of(self, state: State) -> Any:
        return state if self._input is None else state[self._input]

    def _of_inputs(self) -> "FunctionSpace":
        """The space whose states are what this one's features are given."""
        return dataclasses.replace(self, _input=None)

    def _example_inputs(self) -> Any:
        assert self._examples is not None
        return self._input_of(self._examples(self))

    def active_features(self, state: State) -> Array:
        if isinstance(self._layout, Sparse):
            return self._features(self._input_of(state))
        return Space.active_features(self, state)

    def features(self, state: State) -> Array:
        return self._layout.expanded(self._compact(state))

    def action_mask(self, state: State) -> Array:
        if self._mask is None:
            return jnp.ones(self.num_actions, bool)
        return jnp.asarray(self._mask(state), bool)
