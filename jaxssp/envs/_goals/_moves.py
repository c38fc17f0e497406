"""The moves of a finite problem or a map, with no goal to end them."""

import dataclasses
import os
import re
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxssp._core._archive import user_path
from jaxssp._core._arguments import choice
from jaxssp._exact._model import Model
from jaxssp.envs import _checks
from jaxssp.envs._families import _gridworld
from jaxssp.envs._finite import FiniteEnv, exact, simulator_of
from jaxssp.envs._readers import _maps, _moving_ai


class Moves(NamedTuple):
    """A model in which nothing leads to state S, and its simulator."""

    model: Model
    env: FiniteEnv


def is_map_file(source: Any) -> bool:
    return isinstance(source, os.PathLike) or bool(re.search(r"(?i)\w\.map(\.\w+)?$", source))


def of_map(source: str | os.PathLike[str], options: dict[str, Any]) -> Moves:
    """From a map's text or its file. It starts at its `S` cells, or without any, anywhere."""
    if not is_map_file(source):
        return _of_lines(_maps.lines_of(source), options)  # type: ignore[arg-type]
    path = user_path(source)
    try:
        return _of_lines(_maps.read_lines(path), options)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from None


def _of_lines(lines: list[str], options: dict[str, Any]) -> Moves:
    is_moving_ai = _moving_ai.has_header(lines)
    for option in options:
        choice("option of this map", option, ["slip"] if is_moving_ai else ["slip", "costs"])
    grid = (_moving_ai if is_moving_ai else _gridworld).moves_of(lines, **options)
    starts = grid.starts if grid.starts.any() else np.ones(len(grid.starts))
    if len(starts) < 2:
        raise ValueError("a map needs two cells that are not walls, for a start and a goal")
    precision = _checks.precision_of(grid.costs)
    model = _checks.checked_model(
        grid.rows, grid.costs, starts / starts.sum(), precision=precision, names=grid.names
    )
    return Moves(model, simulator_of(model)._with_map(jnp.asarray(grid.numbers, jnp.int32)))


def of_problem(env: FiniteEnv) -> Moves:
    """From a problem whose goals become ordinary states. Any other end leads to a start."""
    model, cells = exact(env, "envs.with_goals")[0], env.cells
    if model.hubs is not None:
        hubs = model.hubs + np.outer(model.hubs[:, -1], np.append(model.initial, -1))
        opened = dataclasses.replace(model, hubs=hubs, bases=None)
    else:
        opened = _reopened(model)
    if cells is not None and model.ends is not None:
        numbers = np.array(cells)
        numbers[numbers == model.num_states] = model.ends.goals
        cells = jnp.asarray(numbers)
    simulator = simulator_of(opened)._with_map(cells, env._track)._with_noise(env._noise)
    return Moves(opened, simulator)


def _reopened(model: Model) -> Model:
    (states, actions), outcomes = model.mask.shape, _outcomes_of(model)
    is_zeroed = model.named_goals is not None and isinstance(model.features, np.ndarray)
    if is_zeroed and not model.features[model.named_goals].any():
        raise ValueError(
            "this problem can start at its goal, and so dropped that state's features: give them "
            "again with envs.with_features"
        )
    if model.ends is not None and model.ends.goals.max() >= states:
        if model.features is not None:
            raise ValueError(
                "this map has no features for the cells that are its goal: call with_features "
                "after with_goals"
            )
        states = int(model.ends.goals.max()) + 1
    initial = np.pad(model.initial, (0, states - model.num_states))
    pairs, targets, chances, paid = _restarting(outcomes, initial)
    rows = sparse.coo_array((chances, (pairs, targets)), (states * actions, states))
    costs = np.zeros((states, actions))
    costs.flat[pairs] = paid
    by_move = None if (costs.flat[pairs] == paid).all() else paid
    opened = _checks.checked_model(
        rows, costs, initial, precision=model.precision, paid=by_move, names=model.names
    )
    return dataclasses.replace(opened, features=model.features)


def _outcomes_of(model: Model) -> list[np.ndarray]:
    """The pair, the next state, the chance and the cost of each outcome. An end leads to −1."""
    (states, actions, slots), ends = model.targets.shape, model.ends
    paid = model.costs[..., None] if model.move_costs is None else model.move_costs
    pairs = np.arange(states * actions).repeat(slots)
    targets = np.where(model.targets == states, -1, model.targets).ravel()
    paid = np.broadcast_to(paid, model.targets.shape).ravel()
    outcomes = [pairs, targets, model.probabilities.ravel(), paid]
    if ends is not None:
        kept = (targets >= 0) & ~np.isin(pairs // actions, ends.goals)
        given = ends.pairs, ends.targets, ends.chances, ends.costs
        outcomes = [np.append(x[kept], y) for x, y in zip(outcomes, given, strict=True)]
        pairs, targets, chances, _ = outcomes
        # A goal that was written as absorbing has no moves of its own. It restarts for free.
        owners = pairs // actions
        stuck = np.setdiff1d(ends.goals, owners[(targets != owners) & (chances != 0)])
        exits = np.broadcast_arrays(stuck * actions, -1, 1.0, 0.0)
        kept = ~np.isin(owners, stuck)
        outcomes = [np.append(x[kept], y) for x, y in zip(outcomes, exits, strict=True)]
    return [column[outcomes[2] != 0] for column in outcomes]


def _restarting(outcomes: list[np.ndarray], initial: np.ndarray) -> list[np.ndarray]:
    """The outcomes, with each end spread over the starts."""
    starts, is_end = np.flatnonzero(initial), outcomes[1] < 0
    _checks.require_size("the moves from each end to each start", int(is_end.sum()), len(starts))
    pairs, _, chances, paid = (column[is_end, None] for column in outcomes)
    spread = np.broadcast_arrays(pairs, starts, chances * initial[starts], paid)
    return [np.append(x[~is_end], y) for x, y in zip(outcomes, spread, strict=True)]
