"""Reading the starts and the goals that a caller gives for a finite problem."""

import functools
import os
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxssp._core._arguments import integer
from jaxssp._exact._names import Names, place
from jaxssp.envs import _checks
from jaxssp.envs._finite import FiniteEnv
from jaxssp.envs._goals._moves import Moves
from jaxssp.envs._goals._problem import held_out_share
from jaxssp.envs._readers import _scenarios

_DRAWS = 2**20  # Of a function that draws states. Their frequencies then stand for it.


class Places:
    """Finds a problem's states by number, by name or by point."""

    def __init__(self, env: FiniteEnv, names: Names | None) -> None:
        self._env, self._names = env, names

    @functools.cached_property
    def _points(self) -> list[tuple[int, ...]]:
        """Each state's coordinates. A Moving AI map, the one kind with names, has (x, y)."""
        if (coordinates := self._env.coordinates) is None:
            return []
        return list(map(tuple, coordinates[:, :: -1 if self._names else 1].tolist()))

    @functools.cached_property
    def _numbers(self) -> dict[Any, int]:
        names = [] if self._names is None else self._names.states
        return {key: state for keys in (names, self._points) for state, key in enumerate(keys)}

    def state(self, role: str, given: Any) -> int:
        """The number of the state `given`. `role` is what a message calls it."""
        if not isinstance(given, str) and np.ndim(given) == 0:
            return integer(f"a {role}", given, 0, self._env.num_states - 1)
        key = given if isinstance(given, str) else tuple(np.ravel(given).tolist())
        if key in self._numbers:
            return self._numbers[key]
        if isinstance(key, str) or not self._points:
            raise ValueError(f"the {role} {key!r} is not a state of this problem")
        axes = "(x, y)" if self._names else "(row, column), or a row of its coordinates"
        raise ValueError(f"the {role} {key} is blocked or off the map; a point is {axes}, from 0")

    def words(self, state: int) -> str:
        """What a message calls a state."""
        where = f" at {self._points[state]}" if self._points and not self._names else ""
        return place(self._names, state) + where


class Trips(NamedTuple):
    """How often each start comes with each goal."""

    goals: np.ndarray  # [G] In the caller's order.
    chances: np.ndarray  # [G, S] They add up to 1.


class _Wanted(NamedTuple):
    """Goals, of which some may be repeated, and the start of each if a scenario gives it."""

    goals: np.ndarray
    starts: np.ndarray | None = None

    def without(self, goals: np.ndarray) -> "_Wanted":
        kept = ~np.isin(self.goals, goals)
        return _Wanted(self.goals[kept], None if self.starts is None else self.starts[kept])


def initial_of(moves: Moves, starts: Any) -> np.ndarray:
    """[S] The chance of each start."""
    if starts is None:
        return moves.model.initial
    states = moves.model.num_states
    listed = np.arange(states) if _is_all(starts) else _states(moves, "start", starts)
    return np.bincount(listed, minlength=states) / len(listed)


def trips_of(moves: Moves, goals: Any, held_out: Any) -> tuple[Trips, Trips | None]:
    """The trips that episodes draw, and those that are held out."""
    drawn, spared = _wanted(moves, goals), None
    if isinstance(held_out, float):
        distinct = np.unique(drawn.goals)
        spared = drawn.without(np.delete(distinct, held_out_share(len(distinct), held_out)))
    elif held_out is not None:
        spared = _wanted(moves, held_out)
    if spared is not None:
        drawn = drawn.without(spared.goals)
    if not len(drawn.goals):
        raise ValueError("every goal is held out, or there is none but the start")
    count = len(np.union1d(drawn.goals, () if spared is None else spared.goals))
    _checks.require_size("with so many goals, a policy's Q-values", count, *moves.model.mask.shape)
    return _trips(moves, drawn), None if spared is None else _trips(moves, spared)


def _is_all(given: Any) -> bool:
    return isinstance(given, str) and given == "all"


def _wanted(moves: Moves, given: Any) -> _Wanted:
    if _is_all(given):
        return _Wanted(np.flatnonzero(moves.model.reachable() & (moves.model.initial < 1)))
    if not isinstance(given, str | os.PathLike):
        return _Wanted(_states(moves, "goal", given))
    if moves.env.cells is None or ".scen" not in os.fspath(given).lower():
        raise ValueError(
            f"goals must be a list, a function or 'all', or on a map a .scen file, not {given!r}"
        )
    starts, goals = _scenarios.read(given, np.asarray(moves.env.cells)).T
    return _Wanted(goals, starts)


def _states(moves: Moves, role: str, given: Any) -> np.ndarray:
    """[n] The states in a caller's list, or a sample of those that a function draws."""
    places = Places(moves.env, moves.model.names)
    if callable(given):
        keys = jax.random.split(jax.random.key(0), _DRAWS)
        drawn = np.asarray(jax.jit(jax.vmap(given))(keys))
        distinct, counts = np.unique(drawn, axis=0, return_counts=True)
        return np.repeat([places.state(role, each) for each in distinct], counts)
    if isinstance(given, str) or not hasattr(given, "__len__") or getattr(given, "ndim", 1) == 0:
        raise TypeError(f"{role}s must be a list of states, a function or 'all', not {given!r}")
    if not len(given):
        raise ValueError(f"the list of {role}s is empty")
    is_pair = isinstance(given, tuple) and len(given) == 2 and all(map(np.isscalar, given))
    if is_pair and moves.env.cells is not None and not isinstance(given[0], str):
        raise ValueError(f"{given} may be one point or two states: write [{given}] or {[*given]}")
    given = np.asarray(given) if isinstance(given, jax.Array) else given
    return np.array([places.state(role, each) for each in given])


def _trips(moves: Moves, wanted: _Wanted) -> Trips:
    """Without a scenario, a goal comes with any start but itself."""
    distinct, first, rows = np.unique(wanted.goals, return_index=True, return_inverse=True)
    shares = np.bincount(rows) / len(rows)
    chances = np.zeros((len(distinct), moves.model.num_states))
    if wanted.starts is None:
        chances[:] = moves.model.initial
        chances[np.arange(len(distinct)), distinct] = 0
    else:
        np.add.at(chances, (rows, wanted.starts), 1)
    if not (totals := chances.sum(axis=1)).all():
        goal = Places(moves.env, moves.model.names).words(distinct[totals.argmin()])
        raise ValueError(f"the goal {goal} is the only start: leave it out, or pass starts=")
    order = np.argsort(first)
    return Trips(distinct[order], (chances * (shares / totals)[:, None])[order])
