"""Problems from tables of transition probabilities, dense or sparse."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from scipy import sparse

from jaxssp._core._arguments import choice, require_concrete
from jaxssp._exact._model import Ends, Model
from jaxssp.envs import _checks
from jaxssp.envs._finite import FiniteEnv, from_model
from jaxssp.envs._readers import _array_goals, _layouts


def from_arrays(
    transitions: Any,
    costs: Any,
    initial: Any = None,
    *,
    goal: int | Sequence[int] | None = None,
    layout: Literal["SAS", "ASS"] | None = None,
    features: Any = None,
    terminal_costs: Any = None,
) -> FiniteEnv:
    """Build a finite problem from its tables, and solve it.

    Args:
        transitions: [S, A, S + 1] probabilities whose last column is the goal, or [S, A, S] with
            `goal`. Also [A, S, ·], a list of A sparse matrices, or one sparse [S·A, ·] matrix.
            Sparse input stays sparse. An all-zero row is an action that its state lacks.
        costs: [S, A] (with layout="ASS", also [A, S]), [S] for each state, or one number. Or a
            cost for each transition, in the shape of `transitions`: the optimum is that of their
            means. An infinite cost also marks an action that its state lacks.
        initial: A state, 0 by default, or [S] probabilities. A start at a goal takes one step,
            which pays only its terminal cost.
        goal: The states that end an episode, as numbers or as [S] booleans. They keep their
            numbers, but a move into one leads to state S, and their own rows are not walked.
        layout: "SAS" or "ASS". Needed only where the shapes leave it open.
        features: [S, A, d]; one-hot by default.
        terminal_costs: What arriving at a goal costs, on top of the move. One number, {goal: cost},
            a list in the order of `goal`, or [S] costs that are 0 away from the goals. Or "own",
            for what `costs` gives the goals' own rows. By default arriving is free, with a warning
            if those rows have a cost that is not simply that of any step.

    >>> env = from_arrays([[[0.75, 0.25]]], [[1.0]])
    >>> float(env.reference.initial_value)
    4.0
    >>> gamble = [[[0, 0.9, 0.1]], [[0, 1, 0]], [[0, 0, 1]]]
    >>> env = from_arrays(gamble, 1.0, goal=[1, 2], terminal_costs={2: 50})
    >>> float(env.reference.initial_value)
    6.0
    """
    require_concrete(
        "envs.from_arrays",
        (transitions, costs, initial, features, terminal_costs),
        remedy="To build a problem under jit, use envs.unchecked.",
    )
    if layout is not None:
        choice("layout", layout, _layouts.LAYOUTS)
    named_goal = goal is not None
    by_move = _is_by_move(costs, transitions)
    table = _layouts.read("transitions", transitions, layout, named_goal)
    by_pair = np.zeros(()) if by_move else _checks.numbers("costs", costs)
    read_as = _layouts.layout_of(table, by_pair.shape, named_goal)
    states, actions = table.sizes(read_as)
    rows = table.by_pair(read_as)
    _checks.require_size("the table of costs", states, actions)
    if not named_goal and rows.shape[1] == states:
        raise ValueError(
            f"transitions has {states} states and {states} columns, so none is the goal: name the "
            "goal states with goal=[...], or add a last column for the goal"
        )

    paid = None
    precision = max(table.precision, _checks.precision_of(by_pair))
    if by_move:
        prices = _layouts.read("costs", costs, read_as, named_goal)
        if prices.shape != table.shape:
            raise ValueError(
                f"a cost for each transition needs the shape {list(table.shape)}, "
                f"not {list(prices.shape)}"
            )
        price_rows = prices.by_pair(read_as)
        pairs = np.arange(states * actions)
        paid = _checks.entries_at(price_rows, *rows.coords)
        # The cost of staying put, which serves as the own cost of a goal that has no moves.
        by_pair = _checks.entries_at(price_rows, pairs, pairs // actions).reshape(states, actions)
        precision = max(precision, prices.precision)
    if layout == "ASS" and by_pair.shape == (actions, states) != (states, actions):
        by_pair = by_pair.T
    if by_pair.shape not in ((), (states,), (states, actions)):
        raise ValueError(
            f"costs must have shape [{states}, {actions}], [{states}] or that of transitions, "
            f"not {list(by_pair.shape)}"
        )
    by_pair = np.broadcast_to(by_pair.T, (actions, states)).T
    is_goal = _array_goals.goal_states(goal, states) if named_goal else np.zeros(states, bool)
    if initial is None and is_goal[0]:
        raise ValueError("the default start, state 0, is a goal: pass initial=")
    initial = 0 if initial is None else initial
    terminal = None
    if named_goal or terminal_costs is not None:
        terminal = _array_goals.terminal_costs(terminal_costs, goal, is_goal, rows, by_pair, paid)
    if by_move:
        by_pair = np.zeros((states, actions))
    model = model_of(rows, by_pair, paid, is_goal, initial, precision, features, terminal)
    return from_model(model)


def _is_by_move(costs: Any, transitions: Any) -> bool:
    """Whether `costs` has an axis for the next state."""
    if _layouts.is_sparse_list(costs):
        return True
    shape = costs.shape if sparse.issparse(costs) else _checks.numbers("costs", costs).shape
    return len(shape) == 3 or (sparse.issparse(transitions) and shape == transitions.shape)


def model_of(
    rows: sparse.coo_array,
    costs: np.ndarray,
    paid: np.ndarray | None,
    is_goal: np.ndarray,
    initial: Any,
    precision: float,
    features: Any = None,
    terminal: np.ndarray | None = None,
) -> Model:
    """Build a checked `Model` from rows in which the states marked in `is_goal` [S] are goals.

    A move into such a state is redirected to the goal column, and pays that state's entry of
    `terminal` [S + 1] on top. The state's own actions end at once, and pay only that entry. Actions
    of infinite cost are dropped. The other arguments are as for `checked_model`.
    """
    states, actions = costs.shape
    terminal = np.zeros(states + 1) if terminal is None else terminal
    missing = np.isposinf(costs).ravel()
    if paid is not None:
        missing[rows.row[np.isposinf(paid) & (rows.data > 0)]] = True
    ends = Ends.of(rows, costs.ravel()[rows.row] if paid is None else paid, is_goal, terminal)
    kept = ~is_goal[rows.row // actions] & ~missing[rows.row]
    data, row, column = rows.data[kept], rows.row[kept], rows.col[kept]
    _checks.require_probabilities(sparse.coo_array((data, (row, column)), rows.shape), actions)
    costs = np.where(is_goal[:, None], 0, costs)
    paid = None if paid is None else paid[kept]

    exits = np.flatnonzero(np.repeat(is_goal, actions))
    data = np.append(data, np.ones(len(exits)))
    row = np.append(row, exits)
    column = np.append(column, exits // actions)
    if paid is not None:
        paid = np.append(paid, np.zeros(len(exits)))
    if terminal.any():
        costs, paid = _with_fees(costs, paid, row, data > 0, terminal[column])
    # Goals of different terminal costs keep a column each, so that a step pays what it meets.
    prices, kinds = np.unique(terminal, return_inverse=True)
    column = np.where(np.append(is_goal, True)[column], states + kinds[column], column)
    moves = sparse.coo_array((data, (row, column)), (costs.size, states + len(prices)))
    model = _checks.checked_model(
        moves, costs, initial, precision=precision, features=features, paid=paid
    )
    model = dataclasses.replace(model, targets=np.minimum(model.targets, states), ends=ends)
    if not model.initial[is_goal].any():
        return model
    # An episode that starts at a goal takes one step. Zero features keep agents from fitting it.
    table = None if model.features is None else model.features * ~is_goal[:, None, None]
    return dataclasses.replace(model, features=table, named_goals=is_goal)


def _with_fees(
    costs: np.ndarray, paid: np.ndarray | None, row: np.ndarray, used: np.ndarray, fees: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """`costs` and `paid`, with each move's terminal cost in `fees` added.

    `paid` becomes None if all moves of each pair then cost the same.
    """
    before = costs.ravel()[row] if paid is None else paid
    after = np.where(before < 0, before, before + fees)  # A fee must not hide a wrong cost.
    by_pair = np.zeros(costs.size)
    by_pair[row[used]] = after[used]
    if (by_pair[row[used]] == after[used]).all():
        return by_pair.reshape(costs.shape), None
    return costs, after
