"""Converting agents' memories that earlier releases stored to today's layout.

A stored memory is a dictionary of arrays by pytree path, which may have leading axes of seeds. An
array is looked for under an older path only if today's path is missing, so a user's field that
happens to have one of the old names is left alone.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax.numpy as jnp
from jax import Array

from jaxssp._core._linalg import diagonal_blocks
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._stored import Stored, by_path, is_old, restored
from jaxssp.envs._features._older import OLDER_SIZES, check_features_as_stored
from jaxssp.envs._spaces import Space

T = TypeVar("T")

Shape = tuple[int, ...]
Conversion = Callable[[Array, Shape], Any]


def _same(array: Array, shape: Shape) -> Array:
    return array


def _zeros(array: Array, shape: Shape) -> Array:
    return jnp.zeros(array.shape)


def _in_blocks(matrix: Array, shape: Shape) -> Array:
    """The diagonal blocks of Λ or of its factor, if `shape` has blocks. Old files hold it whole."""
    if matrix.ndim == len(shape) or matrix.shape[-1] != shape[-3] * shape[-1]:
        return matrix
    return diagonal_blocks(matrix, shape[-3])


def _by_action(array: Array, shape: Shape) -> Array:
    """[..., A, S] from [..., A·S]. Old files number each pair a·S + s."""
    return array.reshape(*array.shape[:-1], -1, shape[-1])


# The end of today's path, the end that it had, and how that array becomes today's.
_CHANGES: list[tuple[str, str, Conversion]] = [
    (r"\.regression\.gram\.(\w+)", r".moments.gram.\1", _in_blocks),
    (r"\.regression\.targets\.(\w+)", r".moments.costs.\1", _same),
    (r"\.estimate\.(root|whiten)", r".\1", _in_blocks),
    (r"\.estimate\.weights", ".offset", _same),
    (r"\.slots\.(\w+)", r".\1", _same),
    (r"\.reuse\.(\w+)", r".lease.\1", _same),
    # With one-hot features, the regression kept integer counts, which are now weighted sums.
    (r"\.(visits|arrivals)\.value", r".counts.\1", _same),
    (r"\.(visits|arrivals)\.remainder", r".counts.\1", _zeros),
    (r"\.costs\.(\w+)", r".counts.costs.\1", _same),
    (r"\.slots\.(\w+)", r".counts.\1", _same),
    # psrl and horizon-free held one table [S + 1, pairs].
    (r"\.history\.visits", ".history.counts", lambda n, shape: _by_action(n.sum(-2), shape)),
    (r"\.history\.arrivals", ".history.counts", lambda n, shape: _by_action(n[..., :-1, :], shape)),
    (r"\.history\.slots\.overflowed", ".history.counts", lambda n, _: (n < 0).any((-2, -1))),
]
_BY_PAIR = re.compile(r"\.(history\.costs\.\w+|planned_visits)$")
_NEW_IN_THIRD_ADAPTIVE = (
    ".payments.foreign_steps",
    ".squared_costs.",
    ".hopes.",
    ".information.",
    ".model.tallies",
    ".model.grams.",
    ".model.inverse",
)
_MANY = 2.0**60


@usual_promotion
def upgraded(arrays: dict[str, Any], like: Any) -> dict[str, Any]:
    """The stored `arrays`, renamed and reshaped to match the pytree `like` of today's release."""
    wanted, used = by_path(like), set()
    found = dict(arrays)
    for path in wanted.keys() - arrays.keys():
        for older, convert in _older_paths(path):
            if older in arrays:
                array = convert(jnp.asarray(arrays[older]), wanted[path].shape)
                found[path] = array.astype(wanted[path].dtype)
                used.add(older)
                break
    for table in [path for path in used if path.endswith(".history.counts")]:
        memory = table.removesuffix(".history.counts")
        used.add(f"{memory}.visits")  # psrl's own copy of their sums.
        for path in filter(_BY_PAIR.search, wanted.keys() & arrays.keys()):
            found[path] = _by_action(jnp.asarray(arrays[path]), wanted[path].shape)
    return {path: array for path, array in found.items() if path in wanted or path not in used}


def _from_first_adaptive(arrays: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """`arrays`, with any memory of revision 1 of lsvi-adaptive converted to today's paths.

    The result serves only to give a policy and Q-values. Revision 1 always kept a regression, and
    did not count the episodes that today's plans read. `wanted` is one seed's blank memory.
    """
    marker = ".payments.by_next_state.value"
    root = next((path.removesuffix(marker) for path in arrays if path.endswith(marker)), None)
    if root is None or f"{root}.payments.episodes" not in wanted:
        return arrays
    old = {k.removeprefix(root): jnp.asarray(v) for k, v in arrays.items() if k.startswith(root)}
    blanks = {k.removeprefix(root): v for k, v in wanted.items() if k.startswith(root)}
    if ".history.features" in blanks:
        new = {k: v for k, v in blanks.items() if not k.startswith(_NEW_IN_THIRD_ADAPTIVE)}
        new |= _replay_weights(old, blanks)
    else:
        new = {k.replace(".payments.by_next_state", ".by_next_state"): v for k, v in old.items()}
        arrivals = old[marker][..., 0].astype(jnp.int32).sum(axis=-1, dtype=jnp.int32)
        new[".payments.episodes"] = jnp.maximum(old[".payments.steps"] - arrivals, 0)
        new[".payments.episode_steps"] = blanks[".payments.episode_steps"]
    others = {path: array for path, array in arrays.items() if not path.startswith(root)}
    return others | {root + path: array for path, array in new.items()}


def _from_second_adaptive(arrays: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """`arrays`, with what revision 2 of lsvi-adaptive did not keep.

    Its steps count as its own. Its replay had no bonus, so every action counts as well known.
    """
    marker = ".payments.foreign_steps"
    root = next((path.removesuffix(marker) for path in wanted if path.endswith(marker)), None)
    if root is None or root + marker in arrays or f"{root}.payments.steps" not in arrays:
        return arrays
    blanks = {k.removeprefix(root): v for k, v in wanted.items() if k.startswith(root)}
    new = {k: v for k, v in blanks.items() if k.startswith(_NEW_IN_THIRD_ADAPTIVE)}
    if ".model.inverse" in new:
        identity = new[".model.inverse"]
        new |= {".model.grams.value": identity * _MANY, ".model.inverse": identity / _MANY}
    elif ".model.tallies" in new:
        new[".model.tallies"] = new[".model.tallies"].at[:, 0].set(_MANY)
    kept = {path: array for path, array in arrays.items() if path != f"{root}.model.gram"}
    return kept | {root + path: array for path, array in new.items()}


def _replay_weights(old: dict[str, Array], blanks: dict[str, Any]) -> dict[str, Array]:
    """The regression's weights, without their bonus, under the path where `Replay` keeps them."""
    parameters = old[".parameters"]  # Any axis of seeds is kept, so that `restored` refuses it.
    weights = parameters.reshape(*parameters.shape[:-1], blanks[".history.mask"].shape[-1], -1)
    if ".model.weights" in blanks:
        return {".model.weights": weights}
    # Q was a sum over m features of one value, and is now a mean.
    scale = jnp.sqrt(blanks[".history.features"].shape[-1] * old[".squared_norm"])
    return {".model.weights.values": weights.mT.reshape(parameters.shape) * scale[..., None]}


def _older_paths(path: str) -> Iterator[tuple[str, Conversion]]:
    for ending, older_ending, convert in _CHANGES:
        older, changes = re.subn(f"{ending}$", older_ending, path)
        if changes:
            yield older, convert


def opened(stored: Any, like: T, space: Space) -> T:
    """Rebuild `stored`, a tree with `Stored` parts from any release, in the classes of `like`.

    Raises ValueError if its arrays do not fit `like`, or were learned on tiles that `space` now
    places differently.
    """
    if is_old(stored):
        check_features_as_stored(space, "state")
    arrays = _from_first_adaptive(by_path(stored), by_path(like))
    arrays = _from_second_adaptive(arrays, by_path(like))
    try:
        return restored(Stored(upgraded(arrays, like)), like)
    except ValueError as error:
        raise ValueError(f"{error}" + f". {OLDER_SIZES}" * is_old(stored)) from None
