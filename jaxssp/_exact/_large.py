"""Policy iteration for large problems, with a good first policy and a look-ahead by sweeps."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from jaxssp._core import _progress
from jaxssp._exact._chains import EPSILON, Chain, require_quick, steps_to
from jaxssp._exact._model import Model

_NOISE = 32 * EPSILON
_SWEEPS = 32
_FRONT_SHARE = 1000


def shortest_path_policy(model: Model, safe: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """[S] A proper first policy: shortest paths where an edge weighs its cost over its chance.

    That is optimal if a move that misses its aim can simply be tried again.
    """
    states, actions = safe.shape
    pairs = np.flatnonzero(safe)
    edges, costs = model.rows[pairs].tocoo(), model.costs.ravel()[pairs]
    # A free step weighs a little, so that of equal paths the shortest wins.
    weights = (costs[edges.row] + 1e-9 * (costs.mean() or 1)) / np.maximum(edges.data, 1e-100)
    # The nodes are the states, the goal, and then the pairs.
    nodes = states + 1 + np.arange(len(pairs))
    sources = np.append(edges.col, nodes)
    ends = np.append(nodes[edges.row], pairs // actions)
    size = states + 1 + len(pairs)
    weights = np.append(weights, np.zeros(len(pairs)))
    places = sources.astype(np.int32), ends.astype(np.int32)
    graph = sparse.csr_array((weights, places), (size, size))
    parents = csgraph.dijkstra(graph, indices=states, return_predecessors=True)[1][:states]
    return np.where(parents < 0, fallback, pairs[np.maximum(parents - states - 1, 0)] % actions)


class _Problem:
    """The safe actions of a model, laid out for quick backups."""

    def __init__(self, model: Model, safe: np.ndarray, proper: np.ndarray) -> None:
        self.states, self.proper = np.arange(model.num_states), proper
        by_action = np.arange(safe.size).reshape(safe.shape).T.ravel()
        rows = sparse.diags_array(safe.ravel()[by_action].astype(float)) @ model.rows[by_action]
        self.moves = rows[:, :-1].tocsr()
        self.leaving = rows[:, [-1]].toarray()[:, 0]
        self.costs = np.where(proper, np.where(safe, model.costs, np.inf).T, 0.0)

    def q_values(self, values: np.ndarray) -> np.ndarray:
        """[A, S] Q for `values` [S]. Actions come first, so that a minimum over them is fast."""
        return self.costs + (self.moves @ values).reshape(self.costs.shape)

    def chain(self, policy: np.ndarray) -> Chain:
        pairs = policy * len(policy) + self.states
        return Chain(self.moves[pairs], self.leaving[pairs])

    def improved(self, policy: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The greedy policy for `values`, without switches that gain only rounding or never end."""
        q_values = self.q_values(values)
        better = q_values.min(axis=0) < q_values[policy, self.states] * (1 - _NOISE)
        proposal = np.where(better, q_values.argmin(axis=0), policy)
        return np.where(np.isinf(self.chain(proposal).distances), policy, proposal)

    def sweep_from(self, values: np.ndarray, front: np.ndarray) -> np.ndarray:
        """`values` after one Gauss–Seidel sweep outward from the states marked in `front`.

        One such sweep carries an improvement along a whole path, where a plain backup moves it one
        step.
        """
        size, entries = len(values), self.moves.tocoo()
        graph = sparse.csr_array((entries.data, (entries.row % size, entries.col)), (size, size))
        steps = steps_to(graph, front)
        # SciPy numbers a component after those that it leads to. Only the speed relies on that.
        order = np.lexsort((steps, csgraph.connected_components(graph, connection="strong")[1]))
        starts, targets, chances = (
            x.tolist() for x in (self.moves.indptr, self.moves.indices, self.moves.data)
        )
        known, costs = values.tolist(), self.costs.ravel().tolist()
        for state in order[np.isfinite(steps[order])].tolist():
            for pair in range(state, len(costs), size):
                total, stays = costs[pair], 0.0
                for entry in range(starts[pair], starts[pair + 1]):
                    if targets[entry] == state:
                        stays = chances[entry]
                    else:
                        total += chances[entry] * known[targets[entry]]
                if stays < 1 - 1e-6:
                    known[state] = min(known[state], total / (1 - stays))
        return np.array(known)


def improve(
    model: Model, safe: np.ndarray, policy: np.ndarray, proper: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Policy iteration from a proper `policy`. Returns the last policy, V and the hitting times.

    Value iteration runs between two evaluations, so that one improvement looks many steps ahead.
    """
    problem = _Problem(model, safe, proper)
    direct = False

    def totals(policy: np.ndarray, rewards: np.ndarray, guess: np.ndarray | None) -> np.ndarray:
        nonlocal direct
        chain, rewards = problem.chain(policy), rewards[:, None]
        if direct:
            found = chain.factored(rewards)
        else:
            found, direct = chain.solve(rewards, guess)
        return np.maximum(found[:, 0], 0)

    times = totals(policy, proper.astype(float), None)
    require_quick(times[proper])
    costs = problem.costs[policy, problem.states]
    values = totals(policy, costs, times * costs.mean())
    first = policy
    with _progress.bar(None, desc="solving", unit=" policies", delay=3, leave=False) as bar:
        # The values fall with each pass, so no policy comes twice.
        while True:
            plain = problem.improved(policy, values)
            changed = plain != policy
            if not changed.any():
                break
            ahead = values
            if changed.sum() * _FRONT_SHARE < len(policy) and _largest_gain(problem, values) > 1e-9:
                ahead = problem.sweep_from(values, changed)
            for _ in range(_SWEEPS):
                ahead = problem.q_values(ahead).min(axis=0)
            # Beside a free loop, the look ahead may lead to a worse policy. A plain step cannot.
            for proposal in problem.improved(policy, ahead), plain:
                found = totals(proposal, problem.costs[proposal, problem.states], ahead)
                if (proposal != policy).any() and (found - values).sum() < 0:
                    break
            else:  # Neither lowers the values, so any remaining gain is lost in rounding.
                break
            bar.set_postfix_str(f"values fell by {(values - found).max():.1e}", refresh=False)
            bar.update()
            policy, values = proposal, found
    if policy is not first:
        times = totals(policy, proper.astype(float), values)
        require_quick(times[proper])
    return policy, np.where(proper, values, np.inf), np.where(proper, times, np.inf)


def _largest_gain(problem: _Problem, values: np.ndarray) -> float:
    """The largest share by which one backup lowers a value."""
    return float(((values - problem.q_values(values).min(axis=0)) / (values + 1e-300)).max())
