"""A probe's pytree in a file, which holds no classes.

Dictionaries, lists, tuples and frozen agents come back as they were. Any other node comes back as
a dictionary of its fields.
"""

from typing import Any

import jax

from jaxssp.agents import Frozen
from jaxssp.agents._policy_files import policy_of


def flattened(tree: Any) -> tuple[Any, list[Any]]:
    """Split a probe's pytree into a JSON layout and a list of arrays, which the layout numbers."""
    arrays: list[Any] = []

    def layout(node: Any) -> Any:
        if node is None:
            return None
        if isinstance(node, Frozen):
            header, stored = node._stored()
            return {"frozen": [header, layout(stored)]}
        if type(node) in (list, tuple):
            return {type(node).__name__: [layout(part) for part in node]}
        if jax.tree_util.all_leaves([node]):
            arrays.append(node)
            return len(arrays) - 1
        parts = jax.tree.leaves_with_path(node, is_leaf=lambda part: part is not node)
        named = [(_name_of(where), part) for (where,), part in parts]
        return {"dict": [[name, layout(part)] for name, part in sorted(named, key=_by_name)]}

    return layout(tree), arrays


def _name_of(where: Any) -> str | int:
    if isinstance(where, jax.tree_util.DictKey) and isinstance(where.key, str | int):
        return where.key
    return jax.tree_util.keystr((where,), simple=True)


def _by_name(pair: tuple[Any, Any]) -> str:
    return str(pair[0])


def unflattened(layout: Any, arrays: Any) -> Any:
    """The inverse of `flattened`."""
    if layout is None or isinstance(layout, int):
        return None if layout is None else arrays[layout]
    ((kind, parts),) = layout.items()
    if kind == "policy":  # As version 3 wrote it.
        kind, parts = "frozen", [{"name": parts[0], "kind": parts[1]}, parts[2]]
    if kind == "frozen":
        return policy_of(parts[0], unflattened(parts[1], arrays))
    if kind == "dict":
        return {name: unflattened(part, arrays) for name, part in parts}
    return {"list": list, "tuple": tuple}[kind](unflattened(part, arrays) for part in parts)


def in_classes_of(like: Any, tree: Any) -> Any:
    """`tree`, which may be from a file, with the structure of `like`."""
    leaves, structure = jax.tree.flatten(like)
    wanted, places = flattened(jax.tree.unflatten(structure, range(len(leaves))))
    found, arrays = flattened(tree)
    if found != wanted:
        raise ValueError("its probes are not those of this run")
    for place, array in zip(places, arrays, strict=True):
        leaves[place] = array
    return jax.tree.unflatten(structure, leaves)
