"""A finite problem with many goals: one table of moves, and an optimum for each goal."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxssp._core import _tree
from jaxssp._core._arguments import fields_of, require_concrete
from jaxssp._core._identity import built_in
from jaxssp._core._numerics import inverse_cdf
from jaxssp._core._tree import pytree
from jaxssp._exact._goals import Optima, solve_goals, toward
from jaxssp._exact._model import Model
from jaxssp._exact._names import Names
from jaxssp.envs._base import Reference
from jaxssp.envs._features._base import Features, as_features
from jaxssp.envs._finite import FiniteEnv, rounded_cdf
from jaxssp.envs._functions import function_space
from jaxssp.envs._goals import _trips
from jaxssp.envs._goals._moves import Moves
from jaxssp.envs._goals._problem import GoalEnv
from jaxssp.envs._goals._spaces import ListedGoals, copy_for_goal, mask_of_state
from jaxssp.envs._goals._trips import Places, Trips
from jaxssp.envs._spaces import Space, State

_TIE_ULPS = 8  # A gap this small against Q is rounding.
_STATE = {"state": np.int32(0), "goal": np.int32(0)}


@pytree
class GoalReference(Reference):
    """The optimum for each goal. Gaps come from V* and the moves, and so need no table."""

    initial_value: Array
    values: Array  # [G, S]
    policy: Array  # [G, S]
    rows: Array  # [S] Each goal's row, or −1 for a state that is none.
    moves: FiniteEnv

    def gap(self, space: Space, state: State, action: Array) -> Array:
        moves: Any = self.moves
        here, row = state["state"], self.rows[state["goal"]]
        chances, targets = moves._chances[here, action], moves._targets[here, action]
        if moves._hub_chances is None:
            ahead = self.values[row, targets]
        else:
            ahead = _mean(moves._hub_chances[targets, :-1], self.values[row])
        q_value = moves.costs[here, action] + _mean(chances, ahead)
        gap = jnp.where(jnp.isinf(q_value), jnp.inf, q_value - self.values[row, here])
        is_tie = gap < _TIE_ULPS * jnp.finfo(gap.dtype).eps * q_value
        return jnp.where(row < 0, jnp.nan, jnp.where(is_tie | (here == state["goal"]), 0, gap))

    def action(self, space: Space, state: State) -> Array:
        row = self.rows[state["goal"]]
        return jnp.where(row < 0, -1, self.policy[row, state["state"]])

    def _value(self, space: Space, state: State) -> Array:
        return self.values[self.rows[state["goal"]], state["state"]]

    def _due(self, space: Space, state: State, next_state: State, at_goal: Array) -> Array:
        # Over an episode these add up to V* of its own start and goal.
        return self._value(space, state) - self._value(space, next_state)


def _mean(chances: Array, values: Array) -> Array:
    return (chances * jnp.where(chances > 0, values, 0)).sum(axis=-1)


@pytree
class _Draws:
    """`Trips`, as the simulator reads them."""

    goals: Array  # [G]
    goal_cdf: Array  # [G]
    start_cdf: Array  # [G, S]
    initial_value: Array  # [] The mean of V* over them.
    exact: Any  # The sealed `Trips`, and the problem's constants on them.


@pytree
class FiniteGoalEnv(GoalEnv):
    """See `with_goals`."""

    space: ListedGoals
    base: FiniteEnv
    _drawn: _Draws
    _spared: _Draws | None
    _values: Array  # [G, S] V*, with a row for each of `space.goals`.
    _policy: Array  # [G, S]
    _exact: Any  # The sealed float64 moves, and their `Optima`.

    @property
    def reference(self) -> GoalReference:  # type: ignore[override]
        value, rows = self._drawn.initial_value, self.space.rows
        return GoalReference(value, self._values, self._policy, rows, self.base)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.base.batch_shape

    @property
    def num_states(self) -> int:
        """S: of the moves, whatever the goal."""
        return self.base.num_states

    @property
    def goals(self) -> np.ndarray:
        """[G] The goals that episodes draw. `solve` and `evaluate` give a row for each."""
        return np.asarray(self._drawn.goals)

    @property
    def chances(self) -> np.ndarray:
        """[G, S] The chance that an episode has each of `goals`, and starts in each state."""
        require_concrete("Reading chances", self)
        return _tree.unseal(self._drawn.exact[0]).chances

    @property
    def box(self) -> tuple[Any, Any] | None:
        if (box := self.base.box) is None:
            return None
        return dict.fromkeys(_STATE, box[0]), dict.fromkeys(_STATE, box[1])

    def reset(self, key: Array) -> State:
        row = inverse_cdf(self._drawn.goal_cdf, (), key)
        start = inverse_cdf(self._drawn.start_cdf, (row,), jax.random.fold_in(key, 1))
        return {"state": start, "goal": self._drawn.goals[row]}

    def _move(self, key: Array, state: State, action: Array) -> tuple[State, Array]:
        return self.base.step(key, state, action)[:2]

    def _names(self) -> Names | None:
        return self._exact[0].names

    def _checked_goal(self, goal: Any) -> np.int32:
        places = Places(self.base, self._names())
        state = places.state("goal", goal)
        if self.space.rows[state] < 0:
            raise ValueError(f"{places.words(state)} is not among this problem's goals")
        return np.int32(state)

    def _with_function(self, features: Callable[[Any], Array]) -> "FiniteGoalEnv":
        if (coordinates := self.base.coordinates) is None or not callable(features):
            raise ValueError(
                "after with_goals, features must be a function of the state's and the goal's "
                "coordinates on a map. For features of the states alone, call with_features first"
            )
        points = jnp.asarray(coordinates, float)
        joint = as_features(features, dict.fromkeys(_STATE, points[0])).of(Partial(_at, points))
        space = function_space(joint, _STATE, self.num_actions, self.space._mask)
        changed = dataclasses.replace(self.space, **fields_of(space), is_joint=True)
        return dataclasses.replace(self, space=changed)

    def constants(self) -> dict[str, Any]:
        require_concrete("Env.constants", self)
        return _tree.unseal(self._drawn.exact[1])

    def _warn_if_inexact(self) -> None:
        self.base._warn_if_inexact()

    def _defining_parts(self) -> dict[str, Any]:
        """The fields that `identify` hashes. The solution is left out, as its last bits vary."""
        draws = self._drawn.goals, self._drawn.goal_cdf, self._drawn.start_cdf
        return {"space": self.space, "base": self.base, "draws": draws}

    def _sizes(self) -> dict[str, Any]:
        goals = len(self._drawn.goals)
        return {"num_states": self.num_states, "num_goals": goals, **super()._sizes()}

    def __repr__(self) -> str:
        sizes = self._sizes()
        if self._spared is not None:
            sizes["held_out"] = len(self._spared.goals)
        return f"FiniteGoalEnv({', '.join(f'{name}={size}' for name, size in sizes.items())})"


@built_in
def _at(points: Array, state: State) -> State:
    return {name: points[number] for name, number in state.items()}


def exact(env: FiniteGoalEnv, caller: str) -> tuple[Model, Optima]:
    """The float64 moves, and the optimum for each of `env.goals`."""
    require_concrete(caller, env)
    moves, best = _tree.unseal(env._exact)
    rows = np.asarray(env.space.rows)[env.goals]
    return moves, jax.tree.map(lambda x: x[rows] if np.ndim(x) else x, best)


def problem(moves: Moves, goals: Any, held_out: Any, starts: Any, shared: bool) -> FiniteGoalEnv:
    """Check the goals, and solve the moves for each."""
    model = dataclasses.replace(moves.model, initial=_trips.initial_of(moves, starts))
    moves, base = moves._replace(model=model), moves.env.space
    drawn, spared = _trips.trips_of(moves, goals, held_out)
    listed = np.union1d(drawn.goals, drawn.goals if spared is None else spared.goals)
    rows = np.full(model.num_states, -1)
    rows[listed] = np.arange(len(listed))
    best = solve_goals(model, listed)

    def draws_of(trips: Trips) -> _Draws:
        values, times = best.values[rows[trips.goals]], best.hitting_times[rows[trips.goals]]
        _require_reachable(moves, trips, values)
        return _Draws(
            goals=jnp.asarray(trips.goals, jnp.int32),
            goal_cdf=rounded_cdf(trips.chances.sum(axis=1)),
            start_cdf=rounded_cdf(trips.chances),
            initial_value=jnp.asarray(mean_over(trips.chances, values), float),
            exact=_tree.seal((trips, _constants(model, trips, values, times))),
        )

    tables = {"goals": jnp.asarray(listed, jnp.int32), "rows": jnp.asarray(rows, jnp.int32)}
    copies = Partial(copy_for_goal, base, tables["rows"], tables["goals"])
    size = len(listed) * base.dim // (1 if base.structure.kind == "dense" else base.num_actions)
    features = Features(copies, size, is_sparse=base.structure.active is not None)
    space = function_space(features, _STATE, base.num_actions, Partial(mask_of_state, base))
    return FiniteGoalEnv(
        space=ListedGoals.of(space, base=base, is_shared=shared, **tables),
        base=moves.env,
        _drawn=draws_of(drawn),
        _spared=None if spared is None else draws_of(spared),
        _values=jnp.asarray(best.values, float),
        _policy=jnp.asarray(best.policy),
        _exact=_tree.seal((model, best)),
    )


def mean_over(chances: np.ndarray, values: np.ndarray) -> float:
    """The mean of `values` [G, S]. One that has no chance may be infinite."""
    return float(chances[chances > 0] @ values[chances > 0])


def _require_reachable(moves: Moves, trips: Trips, values: np.ndarray) -> None:
    if (is_lost := (trips.chances > 0) & np.isinf(values)).any():
        row, start = np.unravel_index(is_lost.argmax(), is_lost.shape)
        words = Places(moves.env, moves.model.names).words
        raise ValueError(
            f"the goal {words(trips.goals[row])} cannot be reached with probability 1 from the "
            f"start {words(int(start))}"
        )


def _constants(moves: Model, trips: Trips, values: np.ndarray, times: np.ndarray) -> dict[str, Any]:
    """As `Env.constants`, over all the goals, and all the states to which the moves can lead."""
    reachable = dataclasses.replace(moves, initial=trips.chances.sum(axis=0)).reachable()
    counted = reachable & np.isfinite(values)
    costs = moves.costs if moves.move_costs is None else moves.move_costs
    constants = {
        "b_star": values[counted].max(),
        "t_star": times[counted].max(),
        "c_min": moves.costs[reachable[:, None] & moves.mask].min(),
        "cost_scale": costs[reachable].max() or 1.0,
    }
    # A goal may bar the way to a state from which it is out of reach.
    for row in np.flatnonzero((reachable & ~counted).any(axis=1)):
        own = dataclasses.replace(toward(moves, trips.goals[row]), initial=trips.chances[row])
        if (is_dead := own.reachable() & np.isinf(values[row])).any():
            return constants | {"dead_end": is_dead.argmax()}
    return constants
