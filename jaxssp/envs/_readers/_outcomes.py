"""A problem as a file lists it: one outcome of one action on each line."""

import array
import dataclasses
import fractions
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from jaxssp._exact._model import Ends
from jaxssp._exact._names import Names, place
from jaxssp.envs import _checks
from jaxssp.envs._finite import FiniteEnv, from_model
from jaxssp.envs._readers._arrays import model_of
from jaxssp.envs._readers._terminal_costs import Goals, mean_costs

MAX_BYTES = 2**30


def number(text: str, line: int, what: str) -> float:
    """Parse a decimal, or a fraction such as 1/3. An error names the `line` and `what` was read."""
    try:
        if "/" in text:
            return float(fractions.Fraction(*map(int, text.split("/", 1))))
        if not math.isnan(value := float(text)) and "_" not in text:
            return value
    except (ValueError, ArithmeticError):
        pass
    raise ValueError(f"line {line}: {what} must be a number, not {text[:40]!r}")


def listed(labels: Any) -> list[Any]:
    """An option that may be one label or several, as a list."""
    if isinstance(labels, np.ndarray):
        labels = labels.tolist()
    return list(labels) if isinstance(labels, list | tuple | set | range) else [labels]


class Outcomes:
    """The outcomes read so far, in packed arrays, since a file may have millions of lines."""

    def __init__(self) -> None:
        self._whole, self._real = array.array("q"), array.array("d")

    def add(
        self, line: int, state: int, action: int, target: int, chance: float, cost: float
    ) -> None:
        self._whole.extend((line, state, action, target))
        self._real.extend((chance, cost))

    @property
    def indices(self) -> np.ndarray:
        """[4, n] Each outcome's line, state, action and next state, as a writable view."""
        return np.frombuffer(self._whole, np.int64).reshape(-1, 4).T

    @property
    def numbers(self) -> np.ndarray:
        """[2, n] Each outcome's probability and cost."""
        return np.frombuffer(self._real).reshape(-1, 2).T

    def names(self, states: Sequence[str], actions: Sequence[str], words: np.ndarray) -> Names:
        """The problem's `Names`. `words` [n] holds each outcome's index into `actions`."""
        _, state, action, _ = self.indices
        shape = len(states), int(action.max()) + 1
        _checks.require_size("the table of costs", *shape)
        table = np.full(shape, -1, np.int32)
        table[state, action] = words
        return Names.of(states, actions, table)

    def _rows(self, names: Names) -> sparse.coo_array:
        """[S·A, S] The transition probabilities, with an entry for each outcome."""
        _, state, action, target = self.indices
        states, actions = names.words.shape
        places = state * actions + action, target
        return sparse.coo_array((self.numbers[0], places), (states * actions, states))

    def goals(
        self, names: Names, is_goal: np.ndarray, option: Any, find: Callable[[Any], list[int]]
    ) -> Goals:
        """The `Goals` of this input. `option` is what the caller passed as goal=."""
        costs = mean_costs(self._rows(names), self.numbers[1], names.words.shape[1])
        return Goals(is_goal, costs, find, [] if isinstance(option, set) else listed(option), names)

    def problem(
        self, names: Names, is_goal: np.ndarray, initial: np.ndarray, terminal: np.ndarray | None
    ) -> FiniteEnv:
        """Check the outcomes, and build the solved problem. `terminal` is as for `model_of`."""
        (lines, state, action, _), (chance, cost) = self.indices, self.numbers
        rows, shape = self._rows(names), names.words.shape
        pair, counts = rows.row, ~is_goal[state]

        def refuse(bad: np.ndarray, values: np.ndarray, fault: str) -> None:
            if (bad := bad & counts).any():
                i = bad.argmax()
                said = fault.format(f"{values[i]:.9g}")
                raise ValueError(f"line {lines[i]}: at {place(names, state[i], action[i])}, {said}")

        refuse(
            ~((chance >= 0) & (chance <= 1 + 1e-6)), chance, "the probability {} is not from 0 to 1"
        )
        refuse((cost < 0) & (chance > 0), cost, "the cost {} is negative")
        sums, terms = np.bincount(pair, chance)[pair], np.bincount(pair)[pair]
        wrong = (np.abs(sums - 1) > _checks.sum_tolerance(terms)) & (sums > 0)
        refuse(wrong, sums, "the probabilities sum to {}, not 1")

        costs, used = np.zeros(shape), counts & (chance > 0)
        costs.flat[pair[used]] = cost[used]
        paid = None if (costs.flat[pair[used]] == cost[used]).all() else cost
        precision = _checks.precision_of(chance)
        model = model_of(rows, costs, paid, is_goal, initial, precision, terminal=terminal)
        ends = Ends.of(rows, cost, is_goal, terminal)  # `costs` lacks the goals' own.
        return from_model(dataclasses.replace(model, names=names, ends=ends))
