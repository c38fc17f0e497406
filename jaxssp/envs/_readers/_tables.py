"""A problem from a table of outcomes: `.csv` or `.tsv`."""

import functools
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxssp._core._archive import open_text
from jaxssp._core._arguments import real
from jaxssp.envs._finite import FiniteEnv
from jaxssp.envs._readers import _table_rows
from jaxssp.envs._readers._outcomes import MAX_BYTES, Outcomes, listed
from jaxssp.envs._readers._table_cells import Numbering, Numbers


def read(
    path: Path,
    *,
    goal: Any = None,
    initial: Any = None,
    decimal: str | None = None,
    cost: float | None = None,
    terminal_costs: Any = None,
) -> FiniteEnv:
    """Read a `.csv` or `.tsv` file. `load` describes the options."""
    states, actions, outcomes, numbers = Numbering(), Numbering(), Outcomes(), Numbers(decimal)
    step_cost = None if cost is None else real("cost", cost)
    with open_text(path, MAX_BYTES) as file:
        header, rows = _table_rows.read(file, with_costs=step_cost is None)
        sign, what = (-1, "the reward") if header.has_rewards else (1, "the cost")
        for line, row in rows:
            state = states.add(row[0])
            action = actions.add(row[1])
            target = states.add(row[2])
            chance = numbers.read(row[3], line, "the probability")
            paid = sign * numbers.read(row[4], line, what) if step_cost is None else step_cost
            outcomes.add(line, state, action, target, chance, paid + 0.0)  # Never −0.
    if not states.names:
        raise ValueError("no line follows the header")

    mark = numbers.decimal_mark(usual=None if header.separator == ";" else ".")
    _, state_of, action_of, target_of = outcomes.indices
    states.order_by_size([state_of, target_of], mark)
    actions.order_by_size([action_of], mark)
    words = action_of.copy()
    action_of[:] = _action_numbers(state_of, words)

    if goal is None:
        goal = [name for name in states.names if name.lower() == "goal"]
    is_goal = np.isin(np.arange(len(states.names)), _find(states, "goal", goal))
    _require_goal(outcomes, states.names, is_goal)
    if header.has_rewards:
        _refuse_positive_rewards(outcomes, is_goal)
    if initial is None:
        walked = dict.fromkeys(state_of[~is_goal[state_of]].tolist())
        initial = _default_start([states.names[state] for state in walked])
    start = _start(initial, states)
    _warn_of_strays(path, outcomes, states.names, is_goal | (start != 0))

    names = outcomes.names(states.names, actions.names, words)
    goals = outcomes.goals(names, is_goal, goal, functools.partial(_find, states, "goal"))
    if terminal_costs is None and step_cost is not None:
        terminal_costs = 0
    return outcomes.problem(names, is_goal, start, goals.terminal_costs(terminal_costs))


def _action_numbers(states: np.ndarray, words: np.ndarray) -> np.ndarray:
    """[n] Each outcome's action number, given the number of its action's name in `words`.

    Usually the two are the same. But if there are over four times as many names as any state has
    actions, each state numbers its own actions from 0, which keeps the [S, A] tables narrow.
    """
    count = int(words.max()) + 1
    pairs, which = np.unique(states * count + words, return_inverse=True)
    turns = np.arange(len(pairs)) - np.searchsorted(pairs, pairs - pairs % count)
    return words if count <= 4 * (turns.max() + 1) else turns[which]


def _find(states: Numbering, option: str, labels: Any) -> list[int]:
    if isinstance(labels, tuple):  # The command line parses both 1,2 and (1, 2) as a tuple.
        parts = list(map(str, labels))
        for name in ",".join(parts), f"({','.join(parts)})", f"({', '.join(parts)})":
            if name in states.names:
                raise ValueError(
                    f"{option}={labels} may be several states, or the state {name!r}: pass a "
                    f"list, or its name as text, which on the command line is '\"{name}\"'"
                )
    if isinstance(labels, str) and labels not in states.names:
        parts = [part.strip() for part in labels.split(",")]
        if len(parts) > 1 and set(parts) <= set(states.names):
            raise ValueError(f"several states need a list: write {option}=[{labels}]")
    return [states.find(f"{option} state", label) for label in listed(labels)]


def _require_goal(outcomes: Outcomes, names: list[str], is_goal: np.ndarray) -> None:
    """Refuse a table with no goal, or with a next state that is no goal and has no lines."""
    lines, state_of, _, target_of = outcomes.indices
    happens = outcomes.numbers[0] != 0
    if not is_goal.any():
        is_left = np.isin(np.arange(len(names)), state_of[happens & (state_of != target_of)])
        ends = ", ".join(repr(names[state]) for state in np.flatnonzero(~is_left)[:5])
        examples = f", such as {ends}" if ends else ""
        raise ValueError(f"pass goal=, the states that end an episode{examples}")
    lost = happens & ~is_goal[state_of] & ~is_goal[target_of] & ~np.isin(target_of, state_of)
    if lost.any():
        raise ValueError(
            f"line {lines[lost.argmax()]}: the next state {names[target_of[lost.argmax()]]!r} has "
            "no line of its own: mend its name, or list it in goal="
        )


def _refuse_positive_rewards(outcomes: Outcomes, is_goal: np.ndarray) -> None:
    lines, state_of, _, _ = outcomes.indices
    chance, cost = outcomes.numbers
    gains = (cost < 0) & (chance > 0) & ~is_goal[state_of]
    if gains.any():
        raise ValueError(
            f"line {lines[gains.argmax()]}: the reward {-cost[gains.argmax()]:g} is positive, and "
            "minus it cannot be a cost: pass cost=1 to count steps, or add a column named cost"
        )


def _warn_of_strays(path: Path, outcomes: Outcomes, names: list[str], known: np.ndarray) -> None:
    """Warn of a state that no line leads to, unless it is `known` as a start or a goal."""
    lines, state_of, _, target_of = outcomes.indices
    stray = ~np.isin(state_of, target_of) & ~known[state_of]
    if stray.any():
        warnings.warn(
            f"{path}, line {lines[stray.argmax()]}: nothing leads to "
            f"{names[state_of[stray.argmax()]]!r}, so its lines have no effect; is it mistyped?",
            stacklevel=1,
        )


def _default_start(candidates: list[str]) -> str:
    """The state named 0 or start, or else the first of `candidates`, with a warning."""
    named = [name for name in candidates if name.lower() in ("0", "start")]
    if len(named) > 1 or not candidates:
        raise ValueError("pass initial=, the state in which an episode starts")
    if not named:
        message = f"episodes start in {candidates[0]!r}, the first row's state; initial= sets that"
        warnings.warn(message, stacklevel=1)
    return (named or candidates)[0]


def _start(initial: Any, states: Numbering) -> np.ndarray:
    """[S] The start distribution, from a name, a list of names, or probabilities by name."""
    start = np.zeros(len(states.names))
    if isinstance(initial, Mapping):
        start[_find(states, "initial", list(initial))] = list(initial.values())
    elif places := _find(states, "initial", initial):
        start[places] = 1 / len(set(places))
    return start
