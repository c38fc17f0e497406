"""A pytree as named arrays, which is how a file holds it without pickle."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxssp._core._arguments import is_typed_key
from jaxssp._core._tree import pytree, static

T = TypeVar("T")


@pytree
class Stored:
    """The arrays of a pytree from a file, which holds no classes. `restored` rebuilds the tree."""

    arrays: dict[str, Any]  # By path.
    is_old: bool = static(default=False)  # It was stored by jaxssp 0.3 or earlier.
    revision: int | None = static(default=None)  # Of the built-in agent whose memory it is.


def by_path(tree: Any) -> dict[str, Any]:
    """Each leaf under its path, such as ".data.costs.value". A key is given as its words."""
    found = {}
    for where, leaf in jax.tree.leaves_with_path(tree, is_leaf=lambda x: isinstance(x, Stored)):
        inner = leaf.arrays if isinstance(leaf, Stored) else {"": leaf}
        for rest, array in inner.items():
            found[jax.tree_util.keystr(where) + rest] = _plain(array)
    return found


def by_name(tree: Any) -> dict[str, Any]:
    """Each leaf under a name such as "state/x", which is the same whether its parents are classes,
    tuples or dictionaries. A key is given as its words."""
    return {
        jax.tree_util.keystr(where, simple=True, separator="/"): _plain(leaf)
        for where, leaf in jax.tree.leaves_with_path(tree)
    }


def _plain(array: Any) -> Any:
    return jax.random.key_data(array) if is_typed_key(array) else array


def restored(tree: Any, like: T) -> T:
    """Rebuild `tree`, which may hold `Stored` parts, with the classes and dtypes of `like`.

    The first axis of an array may differ in length, since a buffer can have grown.
    """
    arrays = by_path(tree)
    blanks, structure = jax.tree.flatten_with_path(like)
    leaves = []
    for where, blank in blanks:
        array = arrays.pop(jax.tree_util.keystr(where), None)
        if array is not None and is_typed_key(blank):
            array = jax.random.wrap_key_data(array, impl=jax.random.key_impl(blank))
        if array is None or np.shape(array)[1:] != blank.shape[1:] or np.ndim(array) != blank.ndim:
            break
        leaves.append(array if is_typed_key(array) else jnp.asarray(array, blank.dtype))
    if arrays or len(leaves) != len(blanks):
        raise ValueError(
            "this state is not one seed's of this agent on this problem; of a sweep, take(0) is one"
        )
    return jax.tree.unflatten(structure, leaves)


def holds_stored(tree: Any) -> bool:
    return bool(_stored_parts(tree))


def is_old(tree: Any) -> bool:
    """Whether a `Stored` part of `tree` was written by jaxssp 0.3 or earlier."""
    return any(part.is_old for part in _stored_parts(tree))


def _stored_parts(tree: Any) -> list[Stored]:
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Stored))
    return [node for node in nodes if isinstance(node, Stored)]
