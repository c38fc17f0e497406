"""What it costs to arrive at a goal: the option `terminal_costs` of arrays and of files."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from jaxssp._core._arguments import real
from jaxssp._exact._names import Names, place

_ROUNDING = 1e-9


def mean_costs(rows: sparse.coo_array, paid: np.ndarray, actions: int) -> np.ndarray:
    """[S, A] Each pair's mean of `paid`, the cost of each entry of `rows`. NaN if it is missing.

    A pair of infinite cost counts as missing too, unless its state has no pair of finite cost.
    """
    used = rows.data > 0
    pairs, chances = rows.row[used], rows.data[used].astype(np.float64)
    with np.errstate(all="ignore"):
        totals = np.bincount(pairs, chances * paid[used], rows.shape[0])
        means = totals / np.bincount(pairs, chances, rows.shape[0])
    means = means.reshape(-1, actions)
    is_missing = np.isposinf(means) & np.isfinite(means).any(axis=1, keepdims=True)
    return np.where(is_missing, np.nan, means)


@dataclasses.dataclass(frozen=True)
class Goals:
    """The goals of an input, and how that input refers to them."""

    is_goal: np.ndarray  # [S] bool. A last column for the goal is state S, and is not among them.
    costs: np.ndarray  # [S, A] The mean cost of each pair, goals included, from `mean_costs`.
    find: Callable[[Any], list[int]]  # The states that a key of `terminal_costs` stands for.
    keys: Sequence[Any]  # What `goal=` lists, if that has an order.
    names: Names | None = None

    def terminal_costs(self, given: Any) -> np.ndarray:
        """[S + 1] The cost of arriving at each state, from any form of the option `given`."""
        terminal = np.zeros(len(self.is_goal) + 1)
        if isinstance(given, np.ndarray):
            given = given.tolist()
        if given is None:
            self._warn_of_own_costs()
        elif isinstance(given, str | bool):
            terminal[:-1] = self._own_costs(given)
        elif isinstance(given, Mapping):
            terminal = self._by_goal(list(given.items()))
        elif np.ndim(given) == 0:
            terminal[np.append(self.is_goal, True)] = real("terminal_costs", given)
        elif len(given) == len(self.keys):
            terminal = self._by_goal(list(zip(self.keys, given, strict=True)))
        else:
            raise ValueError(
                f"terminal_costs lists {len(given):,} costs, which do not match the goals: give "
                "each by its goal, as in terminal_costs={GOAL: COST}"
            )
        return terminal

    def _by_goal(self, costs: list[tuple[Any, Any]]) -> np.ndarray:
        is_goal = np.append(self.is_goal, True)
        terminal = np.full(len(is_goal), np.nan)
        for key, cost in costs:
            cost = real(f"the terminal cost of {key!r}", cost)
            goals = [state for state in self.find(key) if is_goal[state]]
            if not goals:
                raise ValueError(
                    f"terminal_costs has a cost for {key!r}, which is not a goal: list it in "
                    "goal=, or leave it out"
                )
            for state in goals:
                if not np.isnan(terminal[state]) and terminal[state] != cost:
                    raise ValueError(
                        f"terminal_costs gives {place(self.names, state)} both "
                        f"{terminal[state]:g} and {cost:g}: keep one"
                    )
                terminal[state] = cost
        return np.nan_to_num(terminal)

    def _own_costs(self, word: str | bool) -> np.ndarray:
        if word != "own":
            raise ValueError(
                "terminal_costs must be one number, 'own', or costs by goal as in {GOAL: COST}, "
                f"not {word!r}"
            )
        if not self.is_goal.any():
            raise ValueError("terminal_costs='own' needs goals that have rows: pass a number")
        if fault := self._fault_of_own_costs():
            raise ValueError(
                f"{fault}, so terminal_costs='own' will not do: pass "
                "terminal_costs={GOAL: COST}, with finite costs of at least 0"
            )
        return np.where(self.is_goal, np.nan_to_num(np.fmax.reduce(self.costs, axis=1)), 0)

    def _fault_of_own_costs(self) -> str | None:
        """Why the goals' own rows cannot serve as terminal costs, or None if they can."""
        least, most = np.fmin.reduce(self.costs, axis=1), np.fmax.reduce(self.costs, axis=1)
        if (unfit := self.is_goal & ((least < 0) | (least == np.inf))).any():
            state = int(unfit.argmax())
            return f"{place(self.names, state)} costs {least[state]:g}"
        if (varied := self.is_goal & ~_are_all_equal(self.costs.T)).any():
            state = int(varied.argmax())
            return (
                f"the actions of {place(self.names, state)} cost from {least[state]:g} to "
                f"{most[state]:g}"
            )
        return None

    def _warn_of_own_costs(self) -> None:
        charged = self.is_goal[:, None] & (np.abs(self.costs) > 0)
        if not charged.any() or self._are_step_costs():
            return
        largest = np.where(charged, np.abs(self.costs), 0).argmax()
        state, action = divmod(int(largest), self.costs.shape[1])
        remedy = "terminal_costs={GOAL: COST}, with finite costs of at least 0,"
        if self._fault_of_own_costs() is None:
            remedy = "terminal_costs='own'"
        warnings.warn(
            f"{place(self.names, state)} is a goal, so its cost of {self.costs[state, action]:g} "
            f"is never paid: pass {remedy} to pay on arrival, or terminal_costs=0 to pay nothing",
            stacklevel=1,
        )

    def _are_step_costs(self) -> bool:
        """True if the goals' costs look like those of any step, and not like terminal costs."""
        goals, others = self.costs[self.is_goal], self.costs[~self.is_goal]
        if np.isnan(goals).all(axis=1).any():  # A goal without rows is cheaper than the rest.
            return False
        is_goals_alone = np.isnan(others).all(axis=0) & ~np.isnan(goals).all(axis=0)
        if _are_all_equal(self.costs).all() and not is_goals_alone.any():
            return True  # The cost depends only on the action.
        if not _are_all_equal(goals.ravel()):
            return False
        cost = np.nanmax(goals)
        is_alike = np.isclose(others[~np.isnan(others)], cost, rtol=_ROUNDING, atol=0)
        if np.isclose(cost, 1, rtol=_ROUNDING, atol=0):
            return bool(is_alike.any())
        return bool(2 * is_alike.sum() > is_alike.size)


def _are_all_equal(costs: np.ndarray) -> Any:
    """True where the costs along the first axis are equal up to rounding, ignoring NaN."""
    least, most = np.fmin.reduce(costs), np.fmax.reduce(costs)
    return np.isclose(least, most, rtol=_ROUNDING, atol=0, equal_nan=True)
