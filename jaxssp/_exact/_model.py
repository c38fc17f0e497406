"""A finite problem in float64, on the host: its graph and its linear systems."""

import functools
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from jaxssp._core._tree import pytree
from jaxssp._exact._chains import Chain, require_quick, steps_to
from jaxssp._exact._names import Names

_LEAST_ENDS = 256


@pytree
class Ends:
    """The outcomes that lead to a problem's goals or leave them, as its input gave them.

    The model has no use for them. `with_goals` makes those goals ordinary states again.
    """

    goals: np.ndarray  # [g] Their states. A gridworld's have none, and count on from S.
    pairs: np.ndarray  # [n]
    targets: np.ndarray  # [n] −1 for an end that is no state.
    chances: np.ndarray  # [n]
    costs: np.ndarray  # [n]

    @classmethod
    def of(
        cls,
        rows: sparse.coo_array,
        paid: np.ndarray,
        is_goal: np.ndarray,
        fees: np.ndarray | None = None,
    ) -> Self | None:
        """From the input's rows [S·A, S or S + 1], and the cost of each of their entries.

        `fees` [S + 1] is what arriving costs on top. A pair with an infinite cost does not exist.
        Without a goal among the states, the result is None.
        """
        if not is_goal.any():
            return None
        states, missing = len(is_goal), rows.row[np.isposinf(paid) & (rows.data > 0)]
        ends = is_goal[rows.row // (rows.shape[0] // states)] | np.append(is_goal, True)[rows.col]
        ends &= ~np.isin(rows.row, missing)
        paid = paid if fees is None else paid + fees[rows.col]
        columns = rows.row, np.where(rows.col < states, rows.col, -1), rows.data, paid
        # With a few sizes only, problems of one shape nearly always share a program.
        count = int(ends.sum())
        padding = 0, max(1 << count.bit_length(), _LEAST_ENDS) - count
        typed = zip(columns, (np.int32, np.int32, np.float64, np.float64), strict=True)
        return cls(np.flatnonzero(is_goal), *(np.pad(x[ends].astype(t), padding) for x, t in typed))


@pytree
class Model:
    """A finite problem with S states and A actions. State S is the goal.

    A pair (s, a) draws one of its K slots, and the slot names a target. Without `hubs` the
    target is the next state. With them it is a row of `hubs`, from which the next state is
    drawn in turn: that keeps a low-rank problem linear in S. Unused slots come last.
    """

    costs: np.ndarray  # [S, A]
    mask: np.ndarray  # [S, A] bool: the action is available.
    targets: np.ndarray  # [S, A, K] int32
    probabilities: np.ndarray  # [S, A, K]
    hubs: np.ndarray | None  # [m, S + 1]
    initial: np.ndarray  # [S]
    features: Any  # [S, A, d], a more compact table from `envs`, or None for one-hot features.
    precision: float  # The relative rounding of the numbers that the caller gave.
    move_costs: np.ndarray | None = None  # [S, A, K] Paid in each slot; `costs` is their mean.
    named_goals: np.ndarray | None = None  # [S] bool, if an episode can start in one.
    names: Names | None = None
    bases: np.ndarray | None = None  # [d, S, A, S + 1], if it is a linear mixture of them.
    ends: Ends | None = None  # If its input named states or cells as goals.

    @property
    def num_states(self) -> int:
        return self.costs.shape[0]

    @functools.cached_property
    def rows(self) -> sparse.csr_array:
        """[S·A, targets]: the chance of each target."""
        states, actions, slots = self.targets.shape
        width = states + 1 if self.hubs is None else len(self.hubs)
        used = np.flatnonzero(self.probabilities)
        entries = self.probabilities.ravel()[used], (used // slots, self.targets.ravel()[used])
        return sparse.csr_array(entries, shape=(states * actions, width))

    @functools.cached_property
    def _second(self) -> sparse.csr_array:
        """[targets, S + 1]: the chance of each next state."""
        if self.hubs is None:
            return sparse.eye_array(self.num_states + 1, format="csr")
        return sparse.csr_array(self.hubs)

    def expect(self, values: np.ndarray) -> np.ndarray:
        """E[values(s') | s, a] as [S, A], where `values` is [S] and the goal's value is 0."""
        return (self.rows @ (self._second @ np.append(values, 0.0))).reshape(self.costs.shape)

    def q_values(self, values: np.ndarray, safe: np.ndarray) -> np.ndarray:
        """[S, A] Q for `values` [S]. Infinite outside `safe`, the pairs with finite successors."""
        ahead = self.expect(np.where(np.isfinite(values), values, 0))
        return np.where(safe, self.costs + ahead, np.inf)

    def by_state(self, weights: np.ndarray) -> sparse.csr_array:
        """[S, S·A]: the matrix that sums each state's pairs with `weights` [S, A]."""
        used = np.flatnonzero(weights)
        entries = weights.ravel()[used].astype(float), (used // weights.shape[1], used)
        return sparse.csr_array(entries, shape=(self.num_states, weights.size))

    def _graph(self, allowed: np.ndarray) -> sparse.csr_array:
        """The graph state → allowed pair → target → state. Its first nodes are the states."""
        choices = sparse.vstack([self.by_state(allowed), sparse.csr_array((1, allowed.size))])
        blocks: list[list[Any]] = [
            [None, choices, None],
            [None, None, self.rows],
            [self._second, None, None],
        ]
        return sparse.block_array(blocks, format="csr")

    def reachable(self) -> np.ndarray:
        """[S] bool: the states that some policy can reach from the start."""
        return np.isfinite(steps_to(self._graph(self.mask).T, self.initial > 0)[: self.num_states])

    def toward_goal(self, allowed: np.ndarray) -> np.ndarray:
        """[S]: the first action of a shortest possible path to the goal, or -1 if there is none."""
        goal = self.num_states
        _, parents = csgraph.breadth_first_order(self._graph(allowed).T, goal)
        pairs = parents[:goal] - (goal + 1)
        return np.where(pairs >= 0, pairs % allowed.shape[1], -1)

    def distances(self, allowed: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """[S]: the fewest steps in which the allowed actions can reach a state marked in `ends`."""
        return steps_to(self._graph(allowed), ends)[: self.num_states] / 3  # 3 edges make a step.

    def totals(
        self, policy: np.ndarray, proper: np.ndarray, *, direct: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The expected cost and steps to the goal under `policy`, [S, A] probabilities.

        `proper` marks the states from which it surely ends. Both totals are infinite elsewhere.
        Raises `TooSlow` if it takes so long that float64 cannot tell. `direct` factors the system
        however large it is.
        """
        policy = policy * proper[:, None]
        per_step = np.stack([(policy * self.costs).sum(1), proper], axis=1)
        first = self.by_state(policy) @ self.rows
        if self.hubs is None:
            chain = Chain(first[:, :-1], first[:, [-1]].toarray()[:, 0])
            totals = chain.factored(per_step) if direct else chain.solve(per_step)[0]
        else:
            second = self._second[:, :-1]
            chain = Chain(second @ first, self.hubs[:, -1] + second @ ~proper)
            totals = per_step + first @ chain.factored(second @ per_step)
        require_quick(totals[proper, 1])
        totals = np.where(proper[:, None], np.maximum(totals, 0.0), np.inf)
        return totals[:, 0], totals[:, 1]
