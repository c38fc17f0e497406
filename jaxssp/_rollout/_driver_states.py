"""Reading a caller's states where they are pytrees of arrays, and not numbers from 0.

A list is an array of numbers, while tuples and dictionaries have parts. A batch is a sequence of n
states, or else one state whose parts each have n entries.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxssp._core._arguments import is_typed_key
from jaxssp._core._whole_numbers import array_of, jax_type
from jaxssp._rollout._driver_columns import column_of, is_numeric, length_of, require_next_states
from jaxssp._rollout._driver_parts import PartReader, keys_of
from jaxssp.envs._spaces import FunctionSpace, Space, State


class StateReader:
    """Gives all states the parts and the shapes of one example.

    Args:
        space: Their space.
        example: A state's shapes and types. If they are not known, they are those of the first
            state whose features fit the space.
    """

    def __init__(self, space: Space, example: State = None) -> None:
        self._space, self._example = space, example
        self._parts = [PartReader(part) for part in jax.tree.leaves(example)]

    def states(self, states: Any, count: int | None = None, is_zipped: bool = False) -> State:
        """Check n states, and return them as one state whose arrays have a first axis of n.

        `is_zipped` says that the other columns of the log are tuples, as from `zip`.
        """
        columns = self._columns("state", states, count, is_zipped)
        parts = [part.read("state", x) for part, x in zip(self._parts, columns, strict=True)]
        return jax.tree.unflatten(jax.tree.structure(self._example), parts)

    def next_states(
        self, next_states: Any, states: State, at_goal: np.ndarray, is_zipped: bool
    ) -> State:
        """As `states`, for next states. At the goal, None or NaN becomes the step's own state."""
        columns = self._columns("next_state", next_states, len(at_goal), is_zipped)
        parts = []
        for column, part, own in zip(columns, self._parts, jax.tree.leaves(states), strict=True):
            if not is_numeric(column) and not is_typed_key(column):
                require_next_states(column, at_goal)
                column = [own[i] if _is_gap(x) and at_goal[i] else x for i, x in enumerate(column)]
            parts.append(part.read("next_state", column, at_goal, own))
        return jax.tree.unflatten(jax.tree.structure(self._example), parts)

    def _adopt(self, state: Any) -> None:
        """Take `state` as the example, if its features fit the space."""
        self._example = self._example_from(state)
        floats = _cast_to_float(self._space, self._example)
        self._parts = list(map(PartReader, jax.tree.leaves(self._example), floats))

    def _columns(self, name: str, batch: Any, count: int | None, is_zipped: bool) -> list[Any]:
        """For each part of a state, its n values."""
        if self._is_by_part(name, batch, count, is_zipped):
            if self._example is None:
                self._adopt(_first_of_parts(batch))
            columns = self._split(name, batch)
            count = length_of(columns[0]) if count is None else count
            return [column_of(name, column, count) for column in columns]
        states = column_of(name, batch, count)
        if self._example is None:
            self._adopt(states[0])
        if isinstance(self._example, jax.ShapeDtypeStruct):
            return [states]
        gap = [None] * len(jax.tree.leaves(self._example))
        rows = [gap if _is_gap(state) else self._split(name, state) for state in states]
        return [list(column) for column in zip(*rows, strict=True)]

    def _is_by_part(self, name: str, batch: Any, count: int | None, is_zipped: bool) -> bool:
        """Whether `batch` is one state of columns. Only a plain tuple can be read both ways."""
        if type(batch) is not tuple:
            return not isinstance(batch, list) and not jax.tree_util.all_leaves([batch])
        columns = jax.tree.leaves(batch, is_leaf=lambda x: x is None or isinstance(x, list))
        lengths = {length_of(column) for column in columns}
        if len(lengths) != 1 or None in lengths or count not in (None, *lengths):
            return False
        if count not in (None, len(batch)):
            return True
        if not self._fits(_first_of_parts(batch)):
            return False
        if not self._fits(batch[0]):
            return True

        # It is square, and the space takes it either way.
        if isinstance(batch[0], tuple):
            return False
        if isinstance(self._example, tuple):
            if not is_zipped:
                return True
        elif self._example is not None or is_zipped:
            return False
        raise ValueError(
            f"{name} is a tuple of {len(batch)} arrays, which may be as many states or the parts "
            "of one: pass a list with a state for each step"
        )

    def _fits(self, state: Any) -> bool:
        try:
            if self._example is None:
                self._example_from(state)
            else:
                StateReader(self._space, self._example).states([state])
        except ValueError:
            return False
        return True

    def _split(self, name: str, state: Any) -> list[Any]:
        """The parts of one state, in the order of the example's leaves."""
        example = self._example
        if isinstance(example, tuple) and length_of(state) == len(example):
            state = tuple(state) if type(example) is tuple else type(example)(*state)
        structure: Any = jax.tree.structure(example)
        try:
            return structure.flatten_up_to(state)
        except (ValueError, TypeError):
            raise ValueError(
                f"{name} must have the parts and shapes {_shapes(example)}, not {state!r:.80}"
            ) from None

    def _example_from(self, state: Any) -> State:
        """The shapes and types of `state`, if its features fit the space."""

        def described(part: Any) -> jax.ShapeDtypeStruct:
            if any(map(is_typed_key, jax.tree.leaves(part))):
                keys = keys_of("state", part)
                return jax.ShapeDtypeStruct(keys.shape, keys.dtype)
            array = array_of("state", part)
            return jax.ShapeDtypeStruct(array.shape, jax_type(array))

        space: Any = self._space
        example = jax.tree.map(described, state, is_leaf=lambda x: x is None or isinstance(x, list))
        wanted = space.structure.shape
        remedy = "pass states like the one that the space was made with"
        try:
            found = jax.eval_shape(space.compact, example).shape
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise ValueError(
                f"state has shape {_shapes(example)}, which the features refuse ({error}): {remedy}"
            ) from error
        if found != wanted:
            found, wanted = ([n for n in reversed(shape) if n != 1] for shape in (found, wanted))
            raise ValueError(
                f"state has shape {_shapes(example)}, which gives features of shape {found} where "
                f"the space has {wanted}: {remedy}"
            )
        return example


def _shapes(example: State) -> Any:
    return jax.tree.map(lambda part: list(part.shape), example)


def _is_gap(value: Any) -> bool:
    """Whether a value is missing: None, or the NaN that a data frame makes of None."""
    return value is None or (isinstance(value, float) and np.isnan(value))


def _first_of_parts(batch: Any) -> Any:
    """The first state of a batch that is one state of columns."""

    def is_one(value: Any) -> bool:
        return np.isscalar(value) or (is_typed_key(value) and not value.ndim)

    def is_column(node: Any) -> bool:
        is_inner_tuple = type(node) is tuple and node is not batch
        return isinstance(node, list) or (is_inner_tuple and all(map(is_one, node)))

    return jax.tree.map(lambda column: column_of("state", column)[0], batch, is_leaf=is_column)


def _cast_to_float(space: Space, example: State) -> list[bool]:
    """For each part, whether the state that the space was made with had floats there."""
    count = len(jax.tree.leaves(example))
    if not isinstance(space, FunctionSpace) or space._examples is None:
        return [False] * count
    made_with = jax.tree.leaves(jax.eval_shape(space._examples, space))
    floats = [jnp.issubdtype(part.dtype, jnp.floating) for part in made_with]
    return floats if len(floats) == count else [any(floats)] * count
