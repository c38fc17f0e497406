"""End components: sets of nodes among which a policy can move for ever."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from jaxssp._exact._pairs import Pairs

_MAX_PASSES = 64


def components(pairs: Pairs, used: np.ndarray) -> np.ndarray:
    """[N + 1] A label for each strongly connected set, along the pairs where `used` [n] holds."""
    kept = used[pairs.pair_of_move]
    size = pairs.num_nodes + 1
    edges = pairs.owners[pairs.pair_of_move[kept]], pairs.moves.indices[kept]
    graph = sparse.csr_array((np.ones(kept.sum()), edges), (size, size))
    return csgraph.connected_components(graph, connection="strong")[1]


def leaders_of(labels: np.ndarray) -> np.ndarray:
    """[N] Each node's leader: the last node with the same entry in `labels` [N + 1]."""
    last = np.zeros(labels.max() + 1, int)
    np.maximum.at(last, labels, np.arange(len(labels)))
    return last[labels[:-1]]


def end_components(pairs: Pairs, allowed: np.ndarray) -> np.ndarray:
    """[N + 1] Each node's end component: a set that the `allowed` pairs can tour and never leave.

    A component that is not found within `_MAX_PASSES` is left as single nodes.
    """
    staying = allowed & (pairs.counts > 0)
    for _ in range(_MAX_PASSES):
        labels = components(pairs, staying)
        crosses = labels[pairs.moves.indices] != labels[pairs.owners][pairs.pair_of_move]
        leaving = staying & (pairs.sum_by_pair(crosses) > 0)
        if not leaving.any():
            return labels
        staying = without_dead_ends(pairs.owners, pairs.moves, staying & ~leaving)
    unfinished = np.isin(labels[pairs.owners], labels[pairs.owners[leaving]])
    return components(pairs, staying & ~unfinished)


def without_dead_ends(nodes: np.ndarray, moves: sparse.csr_array, kept: np.ndarray) -> np.ndarray:
    """[n] bool: `kept`, after repeatedly dropping each pair that may lead to a node with no pair.

    Pair i belongs to `nodes[i]`, and leads to the nodes in row i of `moves`.
    """
    counts = np.bincount(nodes[kept], minlength=moves.shape[1])
    numbers = np.flatnonzero(kept)
    arrivals = moves[numbers].tocsc()
    dead_ends = np.flatnonzero((counts == 0) & (np.diff(arrivals.indptr) > 0)).tolist()
    if not dead_ends:
        return kept
    starts = arrivals.indptr.tolist()
    sources = numbers[arrivals.indices].tolist()
    live = kept.tolist()
    owners = nodes.tolist()
    left = counts.tolist()
    for node in dead_ends:  # The list grows as it is read, by each node at most once.
        for pair in sources[starts[node] : starts[node + 1]]:
            if live[pair]:
                live[pair] = False
                left[owners[pair]] -= 1
                if left[owners[pair]] == 0:
                    dead_ends.append(owners[pair])
    return np.array(live)
