"""Problems of one shape, as one pytree to map over."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from jaxssp._core import _tree
from jaxssp._core._identity import built_in
from jaxssp._exact._model import Model
from jaxssp._exact._solver import Solution
from jaxssp.envs._base import Env, Numbered
from jaxssp.envs._features._tables import written_out
from jaxssp.envs._finite import FiniteEnv, exact, from_model, rounded_cdf

E = TypeVar("E", bound=Env)

MAX_PROGRAMS = 32


def stack(problems: Sequence[E]) -> E:
    """Stack problems of one shape along a new first axis, for `jax.vmap`.

    Problems from functions should differ only in arguments bound with `jax.tree_util.Partial`. Up
    to 32 may differ in the functions themselves, as closures over different numbers do. Each of
    them then computes all of those functions, and keeps its own result.
    """
    problems = list(problems)
    if not problems or not all(isinstance(problem, Env) for problem in problems):
        raise TypeError("envs.stack needs a list of at least one problem")
    kinds = {repr(problem) for problem in problems}
    if len(kinds) != 1 or problems[0].batch_shape:
        raise ValueError(f"envs.stack needs single problems of one shape, not {sorted(kinds)}")
    alike: Any = problems
    return _of_finite(alike) if isinstance(alike[0], FiniteEnv) else _of_functions(alike)  # type: ignore[return-value]


def numbered(problem: Any, place: int) -> Any:
    """The problem with its place in a stack, if it is one that keeps that."""
    if not isinstance(problem, Numbered):
        return problem
    return dataclasses.replace(problem, _place=jnp.int32(place))  # type: ignore[type-var]


def _of_functions(problems: list[Any]) -> Any:
    if not isinstance(problems[0], Numbered):
        raise TypeError(f"envs.stack cannot stack a {type(problems[0]).__name__}: use jax.tree.map")
    canvases = {problem._canvas for problem in problems}
    shared = {"_canvas": canvases.pop() if len(canvases) == 1 else None}
    problems = [
        dataclasses.replace(numbered(problem, place), **shared)
        for place, problem in enumerate(problems)
    ]
    parts, structures = zip(*(jax.tree.flatten(p, _is_function) for p in problems), strict=True)
    states = [jax.eval_shape(problem.reset, jax.random.key(0)) for problem in problems]
    if len(set(structures)) > 1 or any(state != states[0] for state in states):
        raise ValueError(
            "envs.stack needs problems with the same kinds of state, features, mask, noise, "
            "reference and constants"
        )
    return jax.tree.unflatten(structures[0], map(_stacked, zip(*parts, strict=True)))


def _is_function(node: Any) -> bool:
    return isinstance(node, Partial)


def _stacked(parts: tuple[Any, ...]) -> Any:
    """Stack one array or function of each problem. Functions that differ become a switch."""
    layouts = {(jax.tree.structure(p), tuple(map(np.shape, jax.tree.leaves(p)))) for p in parts}
    if len(layouts) == 1:
        return _tree.stack(list(parts))
    if not all(map(_is_function, parts)):
        raise ValueError("envs.stack needs problems whose arrays have the same shapes")
    if len(parts) > MAX_PROGRAMS:
        raise ValueError(
            f"envs.stack takes up to {MAX_PROGRAMS} problems whose functions differ, not "
            f"{len(parts):,}: bind what differs with jax.tree_util.Partial(function, number)"
        )
    return _tree.stack([Partial(_own, jnp.int32(place), parts) for place in range(len(parts))])


@built_in
def _own(place: Array, functions: tuple[Partial, ...], *arguments: Any) -> Any:
    return lax.switch(place, functions, *arguments)


def _of_finite(problems: Sequence[FiniteEnv]) -> FiniteEnv:
    solved = [exact(problem, "envs.stack") for problem in problems]
    if len({model.hubs is None for model, _ in solved}) > 1:
        raise ValueError("envs.stack cannot mix large factored problems with tabulated ones")
    slots = max(model.targets.shape[-1] for model, _ in solved)
    spread = any(len(problem._initial_states) > 1 for problem in problems)
    rare = any(problem._has_rare_outcome for problem in problems)

    if len({jax.tree.structure(problem._noise) for problem in problems}) > 1:
        raise ValueError("envs.stack needs problems with one kind of cost noise")
    is_mixed = len({problem.space.structure for problem in problems}) > 1
    are_mixtures = len({getattr(model.bases, "shape", None) for model, _ in solved}) == 1
    all_labels = {problem.space._labels for problem in problems}
    labels = all_labels.pop() if len(all_labels) == 1 else None
    no_checksum = np.uint32(0) if any(p.space._checksum is not None for p in problems) else None
    by_move = any(model.move_costs is not None for model, _ in solved)

    def widen(model: Model, solution: Solution, own: FiniteEnv) -> FiniteEnv:
        padding = ((0, 0), (0, 0), (0, slots - model.targets.shape[-1]))
        costs = model.costs[..., None] if model.move_costs is None else model.move_costs
        features = model.features
        if is_mixed and features is not None:
            features = written_out(features, model.costs.shape[1])
        model = dataclasses.replace(
            model,
            features=features,
            targets=np.pad(model.targets, padding),
            bases=model.bases if are_mixtures else None,
            names=None,
            named_goals=None,
            ends=None,
            probabilities=np.pad(model.probabilities, padding),
            move_costs=np.pad(np.broadcast_to(costs, model.targets.shape), padding)
            if by_move
            else None,
        )
        problem = from_model(model, solution)._with_space(
            _labels=labels, _checksum=own.space._checksum or no_checksum
        )
        problem = dataclasses.replace(problem, _has_rare_outcome=rare)._with_noise(own._noise)
        if spread:
            everywhere = jnp.arange(model.num_states, dtype=jnp.int32)
            return dataclasses.replace(
                problem, _initial_states=everywhere, _initial_cdf=rounded_cdf(model.initial)
            )
        return problem

    return _tree.stack([widen(*pair, p) for pair, p in zip(solved, problems, strict=True)])
