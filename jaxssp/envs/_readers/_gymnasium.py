"""Reading Gymnasium's tabular environments. Gymnasium itself is not imported."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from scipy import sparse

from jaxssp._core._arguments import choice, real
from jaxssp._exact._model import Ends
from jaxssp._exact._names import Names
from jaxssp.envs import _checks
from jaxssp.envs._finite import FiniteEnv, from_model

_HARMLESS_WRAPPERS = (
    "TimeLimit",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "Record",
    "Render",
    "Human",
)


def from_gymnasium(
    env: Any,
    *,
    cost: float | Callable[[int, int, float, int], float] | None = None,
    holes: Literal["restart", "goal"] | None = None,
    goal: int | Sequence[int] | None = None,
    initial: Any = None,
    action_mask: bool = False,
) -> FiniteEnv:
    """Read an environment that has a table `P[state][action]`, such as CliffWalking or Taxi.

    Wrappers are ignored, with a warning if one may matter. States keep their numbers, a
    `terminated` move leads to the goal, and a pair's cost is the mean over its outcomes.

    Where a `Discrete` space has a `start` other than 0, the problem counts from 0, and has the
    environment's numbers as `state_names` and `action_names`. The options take the environment's.

    Args:
        env: A Gymnasium environment.
        cost: One cost for every step, or `cost(state, action, reward, next_state)`. By default it
            is minus the reward, and a positive reward is refused.
        holes: What the end states that are not goals do: "restart" the walk within the episode,
            or count as the "goal" after all. It is needed if there are any.
        goal: The end states that are goals. By default: all but FrozenLake's holes, and but those
            that pay less than the best end state does.
        initial: A state, or [S] probabilities; by default the environment's own.
        action_mask: Keep only the actions that its own `action_mask(state)` allows, as Taxi has.
    """
    core = getattr(env, "unwrapped", env)
    if not hasattr(core, "P"):
        raise TypeError(f"{type(core).__name__} has no table P; use envs.from_functions instead")
    if getattr(core, "fickle_passenger", False):
        raise ValueError("fickle_passenger is not in the table P: make the environment without it")
    if action_mask and not hasattr(core, "action_mask"):
        raise ValueError(f"action_mask=True needs that method, and {type(core).__name__} has none")
    _warn_of_wrappers(env)
    own_states, own_actions = _numbers(core, "observation_space"), _numbers(core, "action_space")
    states, actions = len(own_states), len(own_actions)
    initial = getattr(core, "initial_state_distrib", None) if initial is None else initial
    if initial is None:
        raise ValueError("the environment has no initial_state_distrib: pass initial=")
    start = _checks.checked_initial(initial, states, first=own_states.start)

    table = [
        (s, a, *outcome)
        for s in own_states
        for a in own_actions
        if not action_mask or core.action_mask(s)[a - own_actions.start]
        for outcome in _outcomes(core, s, a)
        if outcome[0] != 0
    ]
    state, action, chance, target, reward, ended = map(np.array, zip(*table, strict=True))
    ended = ended.astype(bool)
    if not np.isin(target, own_states).all():
        raise ValueError(f"P leads to a state outside {own_states[0]} to {own_states[-1]}")
    arrives = ended & (target != state)  # A self-loop's reward is not that of arriving.
    arrives = arrives if arrives.any() else ended
    falls = ended & np.isin(target, _holes(core, goal, target[arrives], reward[arrives]))

    needs = []
    if cost is None and reward.max() > 0:
        best = reward.argmax()
        needs.append(
            f"state {state[best]}, action {action[best]} has the reward {reward[best]:g}, and a "
            "cost cannot be negative: pass cost=1.0 for unit steps, or "
            "cost=f(state, action, reward, next_state)"
        )
    if holes is None and falls.any():
        needs.append(
            f"states {np.unique(target[falls]).tolist()} end an episode but seem not to be goals: "
            "pass holes='restart' to start the walk again from there, or holes='goal'"
        )
    if needs:
        raise ValueError("; also, ".join(needs))
    falls &= choice("holes", holes or "goal", ("restart", "goal")) == "restart"

    if callable(cost):
        paid = np.array([cost(s, a, r, following) for s, a, _, following, r, _ in table], float)
    else:
        paid = -reward if cost is None else np.full(len(table), real("cost", cost))
    pair = (state - own_states.start) * actions + action - own_actions.start
    costs = np.bincount(pair, chance * paid, states * actions).reshape(states, actions)
    # A fall goes to an extra column, which is then spread over the start states.
    column = np.where(falls, states + 1, np.where(ended, states, target - own_states.start))
    moves = sparse.coo_array((chance.astype(float), (pair, column)), (states * actions, states + 2))
    _checks.require_probabilities(moves, actions)
    onward = sparse.vstack([sparse.eye_array(states + 1), sparse.coo_array([np.append(start, 0)])])
    rows = sparse.coo_array(moves @ onward)
    precision = _checks.precision_of(chance)
    names = _names(own_states, own_actions)
    model = _checks.checked_model(rows, costs, start, precision=precision, names=names)

    reached = np.where(falls, states, target - own_states.start)
    is_goal = np.isin(np.arange(states), reached[ended])
    hidden = (ended & ~falls) | is_goal[pair // actions]
    given = sparse.coo_array((chance[hidden], (pair[hidden], reached[hidden])), rows.shape)
    ends = Ends.of(given, costs.ravel()[given.row], is_goal)
    return from_model(dataclasses.replace(model, ends=ends))


def _numbers(core: Any, name: str) -> range:
    """The members of a `Discrete` space."""
    space = getattr(core, name)
    shape = getattr(space, "shape", None)  # MultiBinary has an n too.
    if shape or not hasattr(space, "n"):
        raise TypeError(
            f"the {name} must be Discrete, not {space}: number its members, and use "
            "envs.from_arrays"
        )
    start = int(getattr(space, "start", 0))
    return range(start, start + int(space.n))


def _names(states: range, actions: range) -> Names | None:
    if states.start == actions.start == 0:
        return None
    words = np.broadcast_to(np.arange(len(actions)), (len(states), len(actions)))
    return Names.of(list(map(str, states)), list(map(str, actions)), words)


def _outcomes(core: Any, state: int, action: int) -> Any:
    try:
        return core.P[state][action]
    except LookupError:
        raise ValueError(
            f"P[{state}][{action}] is missing, though the spaces have that state and that action: "
            "give an action that a state lacks an empty list"
        ) from None


def _warn_of_wrappers(env: Any) -> None:
    while env is not getattr(env, "unwrapped", env):
        if not type(env).__name__.startswith(_HARMLESS_WRAPPERS):
            warnings.warn(
                f"the wrapper {type(env).__name__} is ignored, as only the table P is read: to "
                "change the rewards, pass cost=f(state, action, reward, next_state)",
                stacklevel=3,
            )
        env = env.env


def _holes(core: Any, goal: Any, ends: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """The end states that are not goals, given the end state and reward of each final move."""
    if not ends.size:
        raise ValueError("no move in P is flagged terminated, so there is no goal")
    if goal is not None:
        if np.setdiff1d(goal, ends).size:
            raise ValueError(f"goal must name end states, which are {np.unique(ends).tolist()}")
        return np.setdiff1d(ends, goal)
    tiles = np.asarray(getattr(core, "desc", []), "S1").ravel()
    if len(tiles) == core.observation_space.n and np.isin(tiles, [b"S", b"F", b"H"]).all():
        raise ValueError("the lake has no goal ('G')")
    if len(tiles) == core.observation_space.n and b"G" in tiles:
        return np.flatnonzero(tiles == b"H") + _numbers(core, "observation_space").start
    return np.setdiff1d(ends, ends[rewards == rewards.max()])


def to_gymnasium(env: Any, *, dtype: Any = None) -> Any:
    """Wrap a problem as a Gymnasium environment whose reward is minus the cost.

    It needs the `gymnasium` extra. An observation is the state: an index in a finite problem, and
    its numbers as one vector otherwise. `info` holds `action_mask`. An unavailable action leaves
    the state as it is, and costs the largest cost or 1, whichever is more.

    The vector leaves out typed PRNG keys, which decide the problem's future draws and tell a
    learner nothing else.

    Args:
        env: One problem.
        dtype: The vector's, float32 or float64. By default it is float32, unless a first state has
            an integer that float32 would change. A later state with such an integer is refused.
    """
    from jaxssp.envs._readers._gymnasium_adapter import Adapter

    return Adapter(env, dtype)
