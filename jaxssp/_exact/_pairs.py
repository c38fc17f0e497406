"""A problem as a graph of state-action pairs, on which Q − V is computed without cancellation."""

import dataclasses
import functools
from typing import Self

import numpy as np
from scipy import sparse

from jaxssp._exact._chains import EPSILON, TINY
from jaxssp._exact._model import Model


@dataclasses.dataclass(frozen=True)
class Pairs:
    """n state-action pairs over N nodes. Node N is the goal, whose value is 0.

    The nodes are a model's states and then its hubs, each of which has one free action. Staying put
    changes no value, so only the moves to other nodes are stored. A pair without moves is
    *unusable*, and emptying a pair removes it without renumbering the others.

    A *choice* is a policy as [N] integers: the pair that each node plays, or −1 for a value of 0.
    """

    owners: np.ndarray  # [n] The node that has the pair.
    costs: np.ndarray  # [n]
    moves: sparse.csr_array  # [n, N + 1] Chances. A row may name a node several times.

    @classmethod
    def of(cls, model: Model, weights: sparse.csr_array, owners: np.ndarray) -> Self:
        """A pair for each row of `weights` [n, S·A], a mixture of the model's, and for each hub."""
        moves, costs = weights @ model.rows, weights @ model.costs.ravel()
        if model.hubs is not None:
            states, hubs = model.num_states, sparse.csr_array(model.hubs)
            blocks = [[None, moves, None], [hubs[:, :-1], None, hubs[:, [-1]]]]
            moves = sparse.block_array(blocks, format="csr")
            owners = np.append(owners, states + np.arange(len(model.hubs)))
            costs = np.append(costs, np.zeros(len(model.hubs)))
        whole = cls(owners, costs, moves)
        return whole.merged(np.arange(whole.num_nodes))

    @property
    def num_nodes(self) -> int:
        return self.moves.shape[1] - 1

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """[n] The number of moves."""
        return np.diff(self.moves.indptr)

    @functools.cached_property
    def pair_of_move(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.owners)), self.counts)

    @functools.cached_property
    def outflows(self) -> np.ndarray:
        """[n] The chance of not staying put."""
        return self.sum_by_pair(self.moves.data)

    def sum_by_pair(self, terms: np.ndarray) -> np.ndarray:
        """[n] The sum over each pair's moves of `terms`, which has an entry for each move."""
        sums, usable = np.zeros(len(self.owners)), np.flatnonzero(self.counts)
        sums[usable] = np.add.reduceat(terms, self.moves.indptr[usable], dtype=float)
        return sums

    def gains(self, costs: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[n] c + Σ p (V(next) − V(own)), which is Q − V, and a bound on its rounding.

        The rounding is relative to the differences, and not to the values. Its bound is twice the
        textbook one, which also covers the scaling of each row of the input to sum to 1.
        """
        terms = np.append(values, 0.0)[self.moves.indices]
        terms -= np.repeat(values[self.owners], self.counts)
        underflow = TINY * self.sum_by_pair(terms != 0)
        terms *= self.moves.data
        sizes = np.abs(costs) + self.sum_by_pair(np.abs(terms)) + underflow
        return costs + self.sum_by_pair(terms), (self.counts + 4) * EPSILON * sizes

    def least(self, scores: np.ndarray) -> np.ndarray:
        """[N] For each node, its first usable pair with the lowest of `scores` [n], or −1."""
        usable = np.flatnonzero(self.counts)
        lowest = np.full(self.num_nodes, np.inf)
        np.minimum.at(lowest, self.owners[usable], scores[usable])
        best = usable[scores[usable] == lowest[self.owners[usable]]]
        nodes, first = np.unique(self.owners[best], return_index=True)
        choice = np.full(self.num_nodes, -1)
        choice[nodes] = best[first]
        return choice

    def chosen(self, choice: np.ndarray) -> "Pairs":
        """The pair that each node plays under `choice` [N]. A node that plays none has no moves."""
        plays = choice >= 0
        moves = self.moves[choice]
        moves = _filtered_moves(moves, np.repeat(plays, np.diff(moves.indptr)), moves.indices)
        return Pairs(np.arange(len(choice)), np.where(plays, self.costs[choice], 0), moves)

    def merged(self, leaders: np.ndarray) -> Self:
        """Merge each node into its entry of `leaders` [N], which is a node or the goal."""
        goal = self.num_nodes
        targets = np.append(leaders, goal)[self.moves.indices]
        sources = np.repeat(leaders[self.owners], self.counts)
        moves = _filtered_moves(self.moves, (targets != sources) & (sources != goal), targets)
        owners = np.where(leaders[self.owners] == goal, self.owners, leaders[self.owners])
        return type(self)(owners, self.costs, moves)


def _filtered_moves(
    moves: sparse.csr_array, keep: np.ndarray, targets: np.ndarray
) -> sparse.csr_array:
    """The entries of `moves` where `keep` holds, with new columns. None are added together."""
    starts = moves.indptr - np.searchsorted(np.flatnonzero(~keep), moves.indptr)
    parts = moves.data[keep], targets[keep].astype(np.int32), starts.astype(np.int32)
    return sparse.csr_array(parts, shape=moves.shape)
