"""The simulator of a problem with finitely many states."""

import dataclasses
import warnings
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jaxssp._core import _tree
from jaxssp._core._arguments import fields_of, require_concrete
from jaxssp._core._identity import identify
from jaxssp._core._numerics import inverse_cdf
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._tree import pytree, static
from jaxssp._exact._model import Model
from jaxssp._exact._names import Names
from jaxssp._exact._solver import Solution, solve_model
from jaxssp.envs._base import Env, TableReference, paid
from jaxssp.envs._features._tables import on_device
from jaxssp.envs._labels import Labels, checksum
from jaxssp.envs._spaces import FiniteSpace, State

RESOLUTION = 2.0**-23
"""The spacing of the sampler's uniform draws."""


@pytree
class Track:
    """How to draw a racetrack."""

    symbols: Array  # [rows, columns] uint8: the map's characters.
    cars: Array  # [S, 4] int32: each state's row and column, and its velocity along each.


@pytree
class FiniteEnv(Env):
    """A problem with states 0 to S − 1 and the goal S. Build one with a factory of `envs`."""

    space: FiniteSpace
    reference: TableReference | None
    costs: Array  # [S, A]
    _targets: Array  # [S, A, K] As in `Model`.
    _cdf: Array  # [S, A, K]
    _hub_cdf: Array | None  # [m, S + 1]
    _initial_states: Array  # [n] The states in which an episode can start.
    _initial_cdf: Array  # [n]
    _exact: Any  # The sealed float64 model and its solution; None if built under jit.
    _has_rare_outcome: bool = static()
    cells: Array | None = None  # [rows, columns] A gridworld's state in each cell; −1 is a wall.
    _move_costs: Array | None = None  # [S, A, K] As in `Model`.
    _noise: Partial | None = None  # See `with_cost_noise`.
    _track: Track | None = None
    _chances: Array | None = None  # [S, A, K] What `_cdf` adds up, without its rounding.
    _hub_chances: Array | None = None  # [m, S + 1]

    @property
    def num_states(self) -> int:
        return self.space.num_states

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.costs.shape[:-2]

    @property
    def state_names(self) -> list[str]:
        """What the problem's file calls each state; by default its number."""
        names = self._names()
        return list(map(str, range(self.num_states))) if names is None else names.states

    @property
    def action_names(self) -> np.ndarray:
        """[S, A] Likewise, for each state's actions."""
        names = self._names()
        numbers = np.arange(self.num_actions).astype(str)
        return np.broadcast_to(numbers, self.costs.shape) if names is None else names.actions

    @property
    def coordinates(self) -> np.ndarray | None:
        """[S, n] Where each state is, if the problem has a map.

        They are its row and column, and on a racetrack its velocity along each.
        """
        if self._track is not None:
            return np.array(self._track.cars)
        if self.cells is None:
            return None
        cells = np.asarray(self.cells)
        # A map that names its goal keeps a state for that cell, which no episode is ever in.
        goal = np.unravel_index(cells.argmax(), cells.shape)
        places = np.tile(goal, (self.num_states, 1))
        has_state = (cells >= 0) & (cells < self.num_states)
        places[cells[has_state]] = np.argwhere(has_state)
        return places

    @property
    def box(self) -> tuple[np.ndarray, np.ndarray] | None:
        if (coordinates := self.coordinates) is None:
            return None
        low, high = coordinates.min(axis=0), coordinates.max(axis=0)
        return low.astype(float), np.maximum(high, low + 1).astype(float)

    @property
    def bases(self) -> np.ndarray | None:
        if self._exact is None or self._exact[0].bases is None:
            return None
        require_concrete("Env.bases", self)
        return _tree.unseal(self._exact[0].bases)

    def _names(self) -> Names | None:
        return None if self._exact is None else self._exact[0].names

    def reset(self, key: Array) -> State:
        return self._initial_states[inverse_cdf(self._initial_cdf, (), key)]

    def _reset_if(self, needed: Array, key: Array, state: State) -> State:
        return jnp.where(needed, self.reset(key), state)  # A look-up cannot round in two ways.

    def step(self, key: Array, state: State, action: Array) -> tuple[State, Array, Array]:
        """Return the next state, the cost, and whether the next state is the goal.

        The goal absorbs at no cost. An action that the state lacks stays put and costs NaN.
        """
        chex.assert_rank([state, action, self.costs], [0, 0, 2])
        self._warn_if_inexact()
        goal = self.num_states
        slot = inverse_cdf(self._cdf, (state, action), key)
        target = self._targets[state, action, slot]
        if self._hub_cdf is not None:
            target = inverse_cdf(self._hub_cdf, (target,), jax.random.fold_in(key, 1))
        moves = (state < goal) & (action >= 0) & (action < self.num_actions)
        moves &= self.space.mask[state, action]
        next_state = jnp.where(moves, target, state).astype(jnp.int32)
        cost = self.costs[state, action]
        if self._move_costs is not None:
            cost = self._move_costs[state, action, slot]
        cost = jnp.where(moves, paid(self._noise, key, cost), 0)
        return next_state, jnp.where(moves | (state >= goal), cost, jnp.nan), next_state == goal

    def constants(self) -> dict[str, Any]:
        if self._exact is None:
            return {}
        model, best = exact(self, "Env.constants")
        dead_ends = np.flatnonzero(best.reachable & np.isinf(best.values))
        costs = model.costs if model.move_costs is None else model.move_costs
        return {
            "b_star": best.b_star,
            "t_star": best.t_star,
            "c_min": best.c_min,
            "cost_scale": float(costs[best.reachable].max()) or 1.0,
            "dead_end": int(dead_ends[0]) if dead_ends.size else None,
        }

    def _warn_if_inexact(self) -> None:
        if self._has_rare_outcome:
            warnings.warn(
                "this problem has a probability near the sampler's resolution of 2^-23: it is "
                "solved exactly, but simulated with that probability rounded to a multiple of it",
                RuntimeWarning,
                stacklevel=1,
            )

    def _with_noise(self, noise: Partial | None) -> "FiniteEnv":
        if noise is None:
            return self
        return dataclasses.replace(self._with_space(has_random_costs=True), _noise=noise)

    def _with_space(self, **changes: Any) -> "FiniteEnv":
        space = dataclasses.replace(self.space, table=self.space._kept, **changes)
        return dataclasses.replace(self, space=space)

    def _with_map(self, cells: Array | None = None, track: Track | None = None) -> "FiniteEnv":
        """The problem with its map. Unless it has names, the map's checksum stands for them."""
        env = dataclasses.replace(self, cells=cells, _track=track)
        if self.space._labels is not None or (coordinates := env.coordinates) is None:
            return env
        return env._with_space(_checksum=checksum(coordinates.astype("<i4").tobytes()))

    def _defining_parts(self) -> dict[str, Any]:
        """The fields that `identify` hashes. The solution is left out, as its last bits vary."""
        parts = fields_of(self) | {"_exact": None}
        if self._exact is not None:
            solved = table_reference(exact(self, "jaxssp.sweep")[1])
            if identify(self.reference) == identify(solved):
                del parts["reference"]
        return parts

    def _sizes(self) -> dict[str, Any]:
        return {"num_states": self.num_states, **super()._sizes()}

    def __repr__(self) -> str:
        parts = [f"{name}={size}" for name, size in self._sizes().items()]
        if self.space.structure.kind == "one-hot":
            parts.append("one-hot")
        if self.batch_shape:
            parts.append(f"batch_shape={self.batch_shape}")
        return f"FiniteEnv({', '.join(parts)})"


def exact(env: Env, caller: str) -> tuple[Model, Solution]:
    """The float64 model and solution that a finite problem carries."""
    require_concrete(caller, env)
    if not isinstance(env, FiniteEnv):
        raise TypeError(f"{caller} needs a finite problem with one goal, not {type(env).__name__}")
    if env._exact is None:
        raise ValueError(f"{caller} needs a solved problem, and envs.unchecked solves nothing")
    return _tree.unseal(env._exact)


def table_reference(solution: Solution) -> TableReference:
    """Round a solution to the working precision. The gaps are taken before the rounding."""
    require_concrete("Reading a Solution", solution, remedy="Or pass env.reference instead.")
    return TableReference(
        initial_value=jnp.asarray(solution.initial_value, float),
        gaps=jnp.asarray(solution.gaps, float),
        policy=jnp.asarray(solution.policy),
    )


def from_model(model: Model, solution: Solution | None = None) -> FiniteEnv:
    """Solve a checked model, and put its simulator on the device."""
    solution = solve_model(model) if solution is None else solution
    solved = {"reference": table_reference(solution), "_exact": _tree.seal((model, solution))}
    return dataclasses.replace(simulator_of(model, solution.reachable), **solved)


def simulator_of(model: Model, reachable: Any = ...) -> FiniteEnv:
    """A model's simulator, without an optimum. `reachable` [S] marks the states that matter."""
    successors = model.targets.shape[-1] if model.hubs is None else model.num_states + 1
    starts = np.flatnonzero(model.initial)
    if len(starts) > 1:  # Two sizes only, so that problems of one shape share a program.
        starts = np.arange(model.num_states)
    table = on_device(model.features)
    drawn = [model.probabilities[reachable], model.initial]
    if model.hubs is not None:
        # A wide mixture has many small weights; only the chance of the goal must be resolved.
        exits = (model.probabilities * model.hubs[model.targets, -1]).sum(-1)
        drawn = [exits[reachable][..., None], model.initial]
    is_random, labels = model.move_costs is not None, Labels.of_names(model)
    number = None if labels is None else checksum(labels.text, labels.words)
    return FiniteEnv(
        space=FiniteSpace(table, jnp.asarray(model.mask), successors, is_random, labels, number),
        reference=None,
        costs=jnp.asarray(model.costs, float),
        _targets=jnp.asarray(model.targets),
        _cdf=rounded_cdf(model.probabilities),
        _hub_cdf=None if model.hubs is None else rounded_cdf(model.hubs),
        _initial_states=jnp.asarray(starts, jnp.int32),
        _initial_cdf=rounded_cdf(model.initial[starts]),
        _exact=None,
        _has_rare_outcome=any(map(_has_rare_outcome, drawn)),
        _chances=jnp.asarray(model.probabilities, float),
        _hub_chances=None if model.hubs is None else jnp.asarray(model.hubs, float),
        _move_costs=None if model.move_costs is None else jnp.asarray(model.move_costs, float),
    )


def rounded_cdf(probabilities: np.ndarray) -> Array:
    """Cumulative sums, rounded to the sampler's grid: the same numbers in any precision."""
    sums = np.cumsum(probabilities, axis=-1)
    totals = sums[..., -1:]
    sums = np.divide(sums, totals, out=np.ones_like(sums), where=totals > 0)
    return jnp.asarray(np.round(sums / RESOLUTION) * RESOLUTION, jnp.float32)


def _has_rare_outcome(probabilities: np.ndarray) -> bool:
    """Whether the sampler is off by 1% on an outcome that is far rarer than the others of its row.

    The second condition spares wide, smooth rows, whose rounding errors cancel.
    """
    outcomes = np.count_nonzero(probabilities, axis=-1, keepdims=True)
    rare = (probabilities < 100 * RESOLUTION) & (probabilities * outcomes < 1e-4)
    return bool((rare & (probabilities > 0)).any())


@usual_promotion
def unchecked(
    transitions: ArrayLike,
    costs: ArrayLike,
    *,
    initial: ArrayLike = 0,
    features: ArrayLike | None = None,
) -> FiniteEnv:
    """Build a problem under jit or vmap. Its values are not checked and it is not solved.

    `run` reports cost alone for it, unless given `reference=`.

    Args:
        transitions: [S, A, S + 1]; the last column is the goal. A zero row is a missing action.
        costs: [S, A].
        initial: A state, or [S] probabilities.
        features: [S, A, d]; one-hot by default.
    """
    transitions, costs, features = _tree.copied((transitions, costs, features))
    transitions, costs = jnp.asarray(transitions, float), jnp.asarray(costs, float)
    states, actions = costs.shape
    start = jax.nn.one_hot(initial, states) if jnp.ndim(initial) == 0 else jnp.asarray(initial)
    table = None if features is None else jnp.asarray(features, float)
    chex.assert_shape([transitions, start], [(states, actions, states + 1), (states,)])
    if table is not None:
        chex.assert_shape(table, (states, actions, None))

    totals = transitions.sum(-1, keepdims=True)

    def cdf(probabilities: Array) -> Array:
        sums = jnp.cumsum(probabilities, axis=-1)
        return jnp.where(sums < sums[..., -1:], sums / sums[..., -1:], 1.0)

    return FiniteEnv(
        space=FiniteSpace(table, transitions.sum(-1) > 0, states + 1),
        reference=None,
        costs=costs,
        _targets=jnp.broadcast_to(jnp.arange(states + 1, dtype=jnp.int32), transitions.shape),
        _cdf=cdf(transitions),
        _hub_cdf=None,
        _initial_states=jnp.arange(states, dtype=jnp.int32),
        _initial_cdf=cdf(start),
        _exact=None,
        _has_rare_outcome=False,
        _chances=transitions / jnp.where(totals > 0, totals, 1),
    )
