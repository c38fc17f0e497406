"""Independent answers, in plain NumPy. Nothing here shares code with the library."""

import dataclasses
import itertools

import jax
import numpy as np

import jaxssp
from jaxssp.agents import Transition


def random_factors(seed, states=5, actions=3, dim=3, goal=0.2):
    rng = np.random.default_rng(seed)
    exits = goal * rng.uniform(0.5, 1.5, dim)
    moves = rng.dirichlet(np.ones(states), dim).T * (1 - exits)
    features = rng.dirichlet(np.full(dim, 0.5), (states, actions))
    return features, rng.uniform(0.2, 1, dim), np.vstack([moves, exits])


def awkward_problem(seed):
    """Sparse rows, free actions, loops and dead ends, all at random."""
    rng = np.random.default_rng(seed)
    weights = rng.integers(1, 4, (4, 3, 5)) * (rng.random((4, 3, 5)) < 0.25)
    weights[np.arange(4), :, np.arange(4)] += weights.sum(-1) == 0
    return weights / weights.sum(-1, keepdims=True), rng.integers(0, 3, (4, 3)) / 3


def policy_value(transitions, costs, policy):
    """The value of [S, A] probabilities: infinite where the goal is not sure."""
    moves = np.einsum("sa,sat->st", policy, transitions)
    absorbing = np.vstack([moves, np.eye(len(moves) + 1)[-1]])
    sure = np.linalg.matrix_power(absorbing, 2**20)[:-1, -1] > 1 - 1e-7
    values = np.full(len(moves), np.inf)
    system = np.eye(sure.sum()) - moves[:, :-1][sure][:, sure]
    values[sure] = np.linalg.solve(system, (policy * costs).sum(1)[sure])
    return values


def brute_force(transitions, costs):
    """V*, as the least value over every deterministic policy."""
    states, actions = costs.shape
    policies = itertools.product(range(actions), repeat=states)
    return np.min([policy_value(transitions, costs, np.eye(actions)[list(p)]) for p in policies], 0)


def steps_of(trajectory):
    """A recorded trajectory as a list of single transitions."""
    trajectory = jax.device_get(trajectory)
    return [jax.tree.map(lambda x, t=t: x[t], trajectory) for t in range(trajectory.valid.sum())]


def logged_steps(rng, mask, count):
    """Random steps on the states of `mask` [S, A], with goals, time-outs and free steps."""
    steps, state = [], 0
    for _ in range(count):
        action, following = rng.choice(np.flatnonzero(mask[state])), rng.integers(len(mask) + 1)
        at_goal = following == len(mask)
        upcoming = rng.integers(len(mask)) if at_goal or rng.random() < 0.05 else following
        numbers = np.int32([state, action, following, upcoming])
        cost = np.float64(rng.random() * (rng.random() < 0.9))
        steps.append(Transition(*numbers[:2], cost, numbers[2], at_goal, numbers[3], np.True_))
        state = upcoming
    return steps


def lsvi_ucb_plan(features, history, horizon, b_star, beta):
    """LSVI-UCB as it is written, from the whole history. Returns w_h and Q_h for h = 1, ..., H."""
    states, _, dim = features.shape
    phi = np.array([features[s.state, s.action] for s in history]).reshape(-1, dim)
    costs = np.array([s.cost for s in history])
    following = np.array([s.next_state for s in history], int)
    inverse = np.linalg.inv(np.eye(dim) + phi.T @ phi)
    widths = np.sqrt(np.einsum("sai,ij,saj->sa", features, inverse, features))
    values = np.append(np.full(states, 2 * b_star), 0)
    weights, q_values = [], []
    for _ in range(horizon):
        weights.insert(0, inverse @ phi.T @ (costs + values[following]))
        q_values.insert(0, features @ weights[0] - beta * widths)
        values = np.append(np.clip(q_values[0].min(1), 0, 3 * b_star), 0)
    return np.array(weights), np.array(q_values), widths


def assert_same(left, right):
    jax.tree.map(np.testing.assert_array_equal, left, right)


def unchecked(agent, **changes):
    """`replace` with tracers, which are not checked."""
    return jax.jit(lambda numbers: agent.replace(**numbers))(changes)


def pytree(cls):
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))


def suited(name, env):
    """`env`, or for the agent that needs one, a mixture of its shape."""
    return jaxssp.envs.random_mixture(0, 6, 3, 3) if name == "levis" else env
