"""One part of a caller's states, made into an array that JAX takes without changing an id."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxssp._core._arguments import is_typed_key
from jaxssp._core._whole_numbers import (
    EXACT_IN_FLOAT32,
    array_of,
    jax_type,
    remedy,
    require_unchanged,
)
from jaxssp._rollout._driver_columns import at_step


class PartReader:
    """Reads the n values of one part, which holds either numbers or typed PRNG keys.

    Args:
        example: The part's shape and type.
        becomes_float: Whether the space casts the part to floats, whatever the example's type.
    """

    def __init__(self, example: jax.ShapeDtypeStruct, becomes_float: bool = False) -> None:
        self._example = example
        self._is_float = jnp.issubdtype(example.dtype, jnp.floating)
        self._becomes_float = becomes_float or self._is_float
        self._had_fraction = np.zeros(example.size, bool)
        self._ids: dict[tuple[int, float], float] = {}  # By their place and their float32 value.

    def read(self, name: str, column: Any, at_goal: Any = None, own: Any = None) -> Any:
        """[n, ...] A copy, since a simulator may write its next state over this one.

        Where `at_goal` is true, a row of `own` stands in for one that is not finite.
        """
        if is_typed_key(self._example):
            return self._shaped(name, keys_of(name, column))
        numbers = self._shaped(name, array_of(name, column))
        if at_goal is not None and (gaps := at_goal & ~_are_finite(numbers)).any():
            numbers = where_rows(gaps, own, numbers)
        dtype = self._type_for(numbers)
        require_unchanged(name, column, dtype)
        if self._becomes_float and dtype.kind != "f":
            require_unchanged(name, column, jnp.result_type(float))
        with np.errstate(over="ignore"):
            part = numbers.astype(dtype)
        if not (finite := _are_finite(part)).all():
            step = int(finite.argmin())
            raise ValueError(f"{name} must be finite, not {part[step]}{at_step(step, len(part))}")
        if dtype == np.float32 and numbers.dtype.itemsize > 4:
            self._require_apart(name, numbers.reshape(len(part), -1))
        return part

    def _shaped(self, name: str, part: Any) -> Any:
        """`part` with the example's shape after its first axis. Axes of length 1 may differ."""
        shape = self._example.shape
        if [n for n in part.shape[1:] if n != 1] != [n for n in shape if n != 1]:
            raise ValueError(
                f"{name} has shape {list(part.shape[1:])}, where the states of this driver have "
                f"{list(shape)}"
            )
        return part.reshape(len(part), *shape)

    def _type_for(self, numbers: np.ndarray) -> Any:
        """The example's type if that is a float or holds these 64-bit numbers, and else JAX's.

        So ids stay integers where a data frame has made floats of them to hold a NaN.
        """
        if self._is_float:
            return jnp.result_type(float)
        wanted = self._example.dtype
        if not self._becomes_float and wanted.itemsize >= 4 and numbers.dtype.itemsize == 8:
            with np.errstate(invalid="ignore"):
                if (numbers.astype(wanted) == numbers).all():
                    return wanted
        return jax_type(numbers)

    def _require_apart(self, name: str, rows: np.ndarray) -> None:
        """Refuse two whole floats that float32 makes one, in this call or across calls.

        One large float does not show whether it is an id, so rounding alone is allowed. So is any
        float in a place that has held a fraction, or beyond 2⁵³, where all floats are whole.
        """
        self._had_fraction |= (rows != np.floor(rows)).any(axis=0)
        sizes = np.abs(rows)
        steps, places = np.nonzero(
            (sizes >= EXACT_IN_FLOAT32) & (sizes <= 2**53) & ~self._had_fraction
        )
        for place, number in zip(places.tolist(), rows[steps, places].tolist(), strict=True):
            if (
                other := self._ids.setdefault((place, float(np.float32(number))), number)
            ) != number:
                raise ValueError(
                    f"{name} holds {number:.0f}, which float32 cannot tell from the earlier "
                    f"{other:.0f}: {remedy(np.float32)}, or pass float32 if they may be rounded"
                )


def keys_of(name: str, keys: Any) -> jax.Array:
    """One array of typed PRNG keys, from an array or from nested lists of them."""
    kinds = {key.dtype if is_typed_key(key) else None for key in jax.tree.leaves(keys)}
    if len(kinds) != 1 or None in kinds:
        raise ValueError(
            f"{name} must hold PRNG keys of one kind where the other states do, not {keys!r:.80}: "
            "jax.random.wrap_key_data makes a key of its numbers"
        )
    first = jax.tree.leaves(keys)[0]
    words: Any = array_of(name, jax.tree.map(jax.random.key_data, keys))
    return jax.random.wrap_key_data(words, impl=jax.random.key_impl(first))


def where_rows(is_first: np.ndarray, first: Any, second: Any) -> Any:
    """[n, ...] The rows of `first` where `is_first`, [n], is true, and else those of `second`."""
    if not is_first.any():
        return second
    where = jnp.where if is_typed_key(first) else np.where
    return where(is_first.reshape(-1, *[1] * (first.ndim - 1)), first, second)


def _are_finite(part: np.ndarray) -> np.ndarray:
    return np.isfinite(part).all(axis=tuple(range(1, part.ndim)))
