"""The box in which a problem's states lie, and the order of a state's coordinates in it."""

import collections
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxssp._core._arguments import integer, is_typed_key
from jaxssp._core._tree import pytree, static
from jaxssp.envs import _checks

Parts = tuple[tuple[str, int], ...] | None
"""The path and the size of each part of a box with a state's structure. None for a flat box."""

_NO_BOUND = 1e18  # Gymnasium writes the largest number of a type where there is no bound.


@pytree
class Box:
    """A box with a number of cells or centres along each axis."""

    low: Array  # [n]
    span: Array  # [n]
    sides: tuple[int, ...] = static()
    parts: Parts = static()

    @classmethod
    def of(cls, low: Any, high: Any, name: str, sides: Any, least: int) -> "Box":
        """Check a caller's corners and `sides`, and make the box. `name` is for messages."""
        low, high, parts = corners(low, high)
        sides, own_parts = _flattened(sides)
        if np.ndim(sides) and (len(sides) != len(low) or own_parts != parts):
            shape = "" if parts is None else ", with the structure of low and high"
            raise ValueError(
                f"{name} must be one number, or one for each of the {len(low)} axes{shape}"
            )
        listed = sides if np.ndim(sides) else [sides] * len(low)
        counts = tuple(integer(name, side, low=least) for side in listed)
        span = high.astype(np.float64) - low
        return cls(jnp.array(low, float), jnp.asarray(span, float), counts, parts)

    def scaled(self, point: Any) -> Array:
        """[n] Where `point` lies, from 0 to 1 along each axis. One outside is moved to the edge."""
        point = without_keys(point)
        require_fit(self.parts, point)
        is_array = jax.tree_util.all_leaves([point])
        coordinates = jnp.ravel(jnp.asarray(point)) if is_array else ravel_pytree(point)[0]
        if coordinates.shape != self.low.shape:
            raise ValueError(
                f"these features take {len(self.low)} coordinates, not {len(coordinates)}"
            )
        return jnp.clip((coordinates - self.low) / self.span, 0, 1)


def corners(low: Any, high: Any) -> tuple[np.ndarray, np.ndarray, Parts]:
    """[n] each: a caller's corners of a box, checked, in the order of `ravel_pytree`."""
    (low, parts), (high, other) = _flattened(low), _flattened(high)
    low, high = (np.atleast_1d(_checks.numbers(*pair)) for pair in (("low", low), ("high", high)))
    if parts != other:
        raise ValueError(f"low and high must have the same parts, not {parts} and {other}")
    if low.ndim != 1 or low.shape != high.shape:
        raise ValueError(f"low and high must be vectors of one length, not {low} and {high}")
    if not (is_bound(low) & is_bound(high) & (low < high)).all():
        raise ValueError(
            f"low must be below high on each axis, and both finite: {low}, {high}. The largest "
            "number of a type stands for no bound, so give the range in which the states lie"
        )
    return low, high, parts


def without_keys(state: Any) -> Any:
    """The state with None for each typed PRNG key, since a key is not a coordinate."""
    return jax.tree.map(lambda part: None if is_typed_key(part) else part, state)


def is_bound(values: np.ndarray) -> np.ndarray:
    """False for an infinity, and for a number that stands for one."""
    sizes = np.abs(values.astype(np.float64))
    return (sizes < _NO_BOUND) & ~np.isin(sizes, [2**31 - 1, 2**31])


def require_fit(parts: Parts, state: Any) -> None:
    """Refuse a state whose coordinates might get each other's bounds."""
    if parts is None and not _keeps_order(state):
        raise ValueError(
            "JAX sorts the keys of a dictionary, so a flat box cannot tell which bounds are whose: "
            "give low and high the state's own structure, as in "
            "({'x': -1.2, 'v': -0.07}, {'x': 0.6, 'v': 0.07})"
        )
    if parts not in (None, found := _parts_of(state)):
        raise ValueError(f"the box has the parts and sizes {parts}, and the state has {found}")


def like_state(corner: Any, state: Any) -> Any:
    """A flat corner as an array; or in the structure of `state`, if that needs such a box."""
    if _keeps_order(state):
        return np.array(corner)
    leaves, structure = jax.tree.flatten(state)
    pieces = np.split(np.array(corner), np.cumsum([leaf.size for leaf in leaves])[:-1])
    return structure.unflatten(x.reshape(y.shape) for x, y in zip(pieces, leaves, strict=True))  # type: ignore[attr-defined]


def _flattened(corner: Any) -> tuple[Any, Parts]:
    is_sequence = isinstance(corner, tuple | list) and all(map(_is_number, corner))
    if is_sequence or jax.tree_util.all_leaves([corner]) or corner is None:
        return corner, None
    leaves = jax.tree.leaves(corner, is_leaf=_is_numbers)
    return np.concatenate([np.ravel(leaf) for leaf in leaves]), _parts_of(corner)


def _is_number(node: Any) -> bool:
    return jax.tree_util.all_leaves([node]) and not np.ndim(node)


def _is_numbers(node: Any) -> bool:
    """Whether `node` is a list of numbers, which counts as one part, as an array does."""
    return isinstance(node, list) and all(map(_is_number, node))


def _parts_of(tree: Any) -> Parts:
    parts = jax.tree.leaves_with_path(tree, is_leaf=_is_numbers)
    sizes = (len(part) if isinstance(part, list) else np.size(part) for _, part in parts)
    names = (jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in parts)
    return tuple(zip(names, map(int, sizes), strict=True))


def _keeps_order(node: Any) -> bool:
    """Whether JAX lists a state's parts in the order in which its author wrote them."""
    if jax.tree_util.all_leaves([node]):
        return True
    parts = jax.tree.leaves_with_path(node, is_leaf=lambda part: part is not node)
    parts = [(path, part) for path, part in parts if jax.tree.leaves(part)]
    is_kept = len(parts) < 2 or isinstance(node, tuple | list | collections.OrderedDict)
    if dataclasses.is_dataclass(node):
        names = [jax.tree_util.keystr(path, simple=True) for path, _ in parts]
        is_kept = names == [field.name for field in dataclasses.fields(node) if field.name in names]
    return is_kept and all(_keeps_order(part) for _, part in parts)
