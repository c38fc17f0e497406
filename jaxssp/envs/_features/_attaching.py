"""Giving features to a problem, or to a simulator that is not one of our problems."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxssp._core._arguments import integer, require_concrete
from jaxssp._core._tree import copied, strong
from jaxssp._core._whole_numbers import array_of, jax_type, require_unchanged
from jaxssp.envs import _checks
from jaxssp.envs._base import Env
from jaxssp.envs._examples import repeated
from jaxssp.envs._features._base import as_features
from jaxssp.envs._features._named import named_features
from jaxssp.envs._features._tables import checked_table, on_device
from jaxssp.envs._finite import FiniteEnv, exact, from_model
from jaxssp.envs._functions import function_space
from jaxssp.envs._spaces import ActiveFeatures, FiniteSpace, Space


def with_features(env: Any, features: Any, **sizes: Any) -> Any:
    """The same problem, seen through other features.

    Regret stays exact. `check_assumptions` reports how far the problem is from linear in them.

    Args:
        env: Any one problem of `envs`.
        features: A function that gives [A, d] features; or [k], of which each action gets its own
            copy, so that d = A·k. It takes a state, a suite's observation, or a row of a finite
            problem's `coordinates`. Or "raw", for that input itself as one vector, which suits
            `lsvi-neural`. Or, on a problem with a `box`, the name "tiles", "radial", "fourier" or
            "random". A finite problem also takes [S, A, d], or [S, k], or None or "one-hot". An
            [S, k] array, which may be a SciPy sparse one, counts as sparse features if all its rows
            have equally many entries of one value, in at most half of their places.
        **sizes: With a name. Tiles take `side` and `tilings`, radial bumps `side` and `width`,
            Fourier waves `side` and `coupling`, and random ones `size`, `width` and `seed`.

    >>> from jaxssp import envs
    >>> with_features(envs.gridworld(), "radial", side=3).dim
    36
    """
    if not isinstance(env, Env):
        raise TypeError(f"envs.with_features needs a problem, not {type(env).__name__}")
    if env.batch_shape:
        raise ValueError("envs.with_features takes one problem, not a stack")
    if isinstance(env, FiniteEnv) and isinstance(features, str) and features == "one-hot":
        features = None
    if isinstance(features, str):
        features = named_features(features, env.box, sizes)
    elif sizes:
        raise ValueError(
            f"{', '.join(sizes)} can size only features that are named, such as 'tiles'"
        )
    return (
        _with_table(env, features) if isinstance(env, FiniteEnv) else env._with_function(features)
    )


def _with_table(env: FiniteEnv, features: Any) -> FiniteEnv:
    model, solution = exact(env, "envs.with_features")
    require_concrete("envs.with_features", features)
    if callable(features):
        features = _at_coordinates(env, features)
    features = None if features is None else checked_table(features, model.costs.shape)
    changed = from_model(dataclasses.replace(model, features=features), solution)
    return changed._with_map(env.cells, env._track)._with_noise(env._noise)


def _at_coordinates(env: FiniteEnv, features: Any) -> Any:
    """Evaluate `features` at every state's coordinates. Sparse ones are kept as indices."""
    if (coordinates := env.coordinates) is None:
        raise ValueError(
            "this problem's states have no coordinates, so its features must be an array of "
            f"shape [{env.num_states}, k] or [{env.num_states}, {env.num_actions}, d]"
        )
    points = jnp.asarray(coordinates, float)
    features = as_features(features, points[0])
    if not features.is_sparse:
        one = jax.eval_shape(features, points[0])
        _checks.require_size("the features", len(points), *one.shape)
        return np.asarray(jax.vmap(features)(points))
    indices, values = map(np.asarray, jax.vmap(features._function)(points))
    if (is_outside := (indices < 0) | (indices >= features.size)).any():
        raise ValueError(
            f"a state has the active feature {indices[is_outside][0]}, and they go from 0 to "
            f"{features.size - 1:,}"
        )
    _checks.require_finite("the feature", values.reshape(len(points), -1), ("state", "coordinate"))
    if values.ndim == 1:  # As in a table that is given as an array.
        indices, values = np.sort(indices, axis=1), values[0]
    return ActiveFeatures(indices, values.astype(float), features.size, features._is_reshifted)  # type: ignore[arg-type]


def make_space(
    num_actions: int,
    *,
    num_states: int | None = None,
    features: Any = None,
    state: Any = None,
    action_mask: Callable[[Any], Any] | Any = None,
    max_successors: int | None = None,
) -> Space:
    """A space for `jaxssp.Driver`: of numbered states, or of any states with a feature function.

    Args:
        num_actions: A.
        num_states: S, if the states are the numbers from 0.
        features: With S, as for `with_features`; one-hot by default. Otherwise a JAX function from
            a state to [A, d] or [k], or "raw". By default the state is itself that array, so that
            features can be computed in plain Python.
        state: Without S, any one state, to show their shape.
        action_mask: With S, [S, A] booleans. Otherwise a JAX function from a state to [A].
        max_successors: With S, the most next states of any pair, which saves memory.
    """
    actions = integer("num_actions", num_actions)
    if (num_states is None) == (state is None):
        raise ValueError("make_space needs either num_states=, or state= to show a state's shape")
    if num_states is None:
        state = _example(copied(state))
        examples = Partial(repeated, state)
        if isinstance(features, str):
            features = named_features(features, None, {})
        return function_space(
            jnp.asarray if features is None else features, state, actions, action_mask, examples
        )
    shape = integer("num_states", num_states), actions
    successors = integer("max_successors", max_successors or shape[0] + 1)
    if features is None:
        _checks.require_size("without a smaller max_successors, the counts", *shape, successors)
    mask = np.ones(shape, bool) if action_mask is None else np.array(action_mask, bool)
    if mask.shape != shape:
        raise ValueError(f"action_mask must have shape {list(shape)}, not {list(mask.shape)}")
    table = None if features is None else on_device(checked_table(features, shape))
    return FiniteSpace(table, jnp.asarray(mask), successors, has_random_costs=True)


def _example(state: Any) -> Any:
    """A caller's example state as JAX arrays. A list is one array; tuples and dicts have parts."""

    def array(part: Any) -> jax.Array:
        if not all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(part)):
            require_unchanged("state", part, jax_type(array_of("state", part)))
        return strong(jnp.asarray(part))

    return jax.tree.map(array, state, is_leaf=lambda node: isinstance(node, list))
