"""Values of policies that loop or dawdle in some states, and of episodes that are cut off."""

import decimal

import jax
import numpy as np
import pytest
from hard_problems import tangle
from oracles import awkward_problem, random_factors
from scipy import sparse

import jaxssp
from jaxssp import agents, envs
from jaxssp._exact import _capped, _policy_values
from jaxssp._exact._model import Model
from jaxssp.envs._readers import _factors
from jaxssp.envs._values import _functions, _totals

decimals = np.vectorize(decimal.Decimal, otypes=[object])


def in_decimals(moves, costs):
    """The totals under `moves` [S, S + 1], by Gauss–Jordan elimination with 600 digits."""
    with decimal.localcontext(prec=600):
        moves = decimals(moves)
        moves = (moves / moves.sum(axis=1, keepdims=True))[:, :-1]
        system = np.column_stack([np.eye(len(moves), dtype=int) - moves, decimals(costs)])
        for state in range(len(moves)):
            system[state] /= system[state, state]
            others = np.flatnonzero((system[:, state] != 0) & (np.arange(len(moves)) != state))
            system[others] -= np.outer(system[others, state], system[state])
        return system[:, -1].astype(float)


def with_exit(moves, costs):
    """A problem whose action 0 has these moves and costs, and whose action 1 ends at once."""
    leave = np.eye(len(moves) + 1)[[-1] * len(moves)]
    both = np.stack([moves, leave], axis=1), np.column_stack([costs, np.zeros(len(moves))])
    return envs.from_arrays(*both, layout="SAS")


def model_of(moves, costs, hubs=False):
    """The model of one action, which is not solved. With `hubs`, each state has one of its own."""
    rows = sparse.csr_array(np.eye(len(costs)) if hubs else moves)
    counts = np.diff(rows.indptr)
    used = np.arange(counts.max()) < counts[:, None]
    targets, chances = np.zeros(used.shape, np.int32), np.zeros(used.shape)
    targets[used], chances[used] = rows.indices, rows.data
    one = np.ones((len(costs), 1))
    return Model(
        one * np.c_[costs], one > 0, targets[:, None], chances[:, None], moves if hubs else None,
        one[:, 0] / len(one), None, 1e-16,
    )  # fmt: skip


def uncapped(moves, costs, hubs=False):
    return _policy_values.policy_values(model_of(moves, costs, hubs), np.ones((len(costs), 1)))


def capped(moves, costs, steps, hubs=False):
    return _capped.capped_values(model_of(moves, costs, hubs), np.ones((len(costs), 1)), steps)


def mixed(chance):
    """A quick state, a loop, a ring of two that ends with `chance`, and a rare way into it."""
    moves = np.zeros((5, 6))
    moves[0, [0, 5]] = 0.75, 0.25
    moves[1, 1] = moves[2, 3] = 1
    moves[3, [2, 5]] = 1 - chance, chance
    moves[4, [2, 5]] = chance, 1 - chance
    return moves, np.ones(5)


@pytest.mark.parametrize("chance", [1e-3, 1e-13, 1e-17, 1e-40, 1e-200])
def test_each_state_has_its_value_beside_loops_and_slow_states(chance):
    found = jaxssp.evaluate(with_exit(*mixed(chance)), np.zeros(5, int))
    np.testing.assert_allclose(found, [4, np.inf, 2 / chance, 2 / chance - 1, 3], rtol=1e-11)


@pytest.mark.parametrize("hubs", [False, True])
def test_a_value_beyond_float64_is_nan_and_spoils_only_what_leads_to_it(hubs):
    np.testing.assert_allclose(uncapped(*mixed(1e-310), hubs), [4, np.inf, *[np.nan] * 3])
    moves, _ = mixed(1e-10)
    found = uncapped(moves, np.array([1, 1, 1e300, 1e300, 1]), hubs)
    np.testing.assert_allclose(found, [4, np.inf, np.nan, np.nan, 2e300])
    # A walk that drifts from the goal takes 9⁴⁰⁰ steps. State 0 gets there with a chance of 10⁻³⁰⁰.
    moves = 0.9 * np.eye(402, 403, 1) + 0.1 * np.eye(402, 403, -1)
    moves[[0, 1, 400, 401]] = 0
    moves[[0, 0, 1, 1, 400, 401], [1, 402, 2, 402, 399, 402]] = 1e-300, 1, 0.9, 0.1, 1, 1
    np.testing.assert_allclose(uncapped(moves, np.ones(402), hubs), [*[np.nan] * 401, 1])


@pytest.mark.parametrize("hubs", [False, True])
def test_tangles_of_rare_moves_match_long_arithmetic(hubs):
    slow = 0
    for seed in range(60):
        rng, size = np.random.default_rng(seed), 12
        moves = 10 ** -rng.uniform(0, 40, (size, size + 1)) * (rng.random((size, size + 1)) < 0.15)
        moves += 10 ** -rng.uniform(0, 15, (size, 1)) * np.eye(size, size + 1, 1)
        moves[np.arange(size), rng.integers(0, size, size)] += 1
        moves /= moves.sum(axis=1, keepdims=True)
        costs = 10 ** -rng.uniform(0, 12, size) * (rng.random(size) < 0.7)
        expected = in_decimals(moves, costs)
        slow += expected.max() > 1e13
        np.testing.assert_allclose(uncapped(moves, costs, hubs), expected, rtol=1e-9, atol=1e-300)
    assert slow > 15


@pytest.mark.parametrize("rows, columns, slip", [(20, 3, 0.15), (40, 50, 0.3)])
def test_a_policy_that_walks_from_the_goal_on_a_slippery_grid(rows, columns, slip):
    """The last row is the goal, so only the row matters, and that is a walk on a line."""
    lines = ["S".ljust(columns, "."), *["." * columns] * (rows - 1), "G" * columns]
    env = envs.gridworld("\n".join(lines), slip=slip)
    moves = slip / 3 * np.eye(rows, rows + 1, 1) + (1 - slip) * np.eye(rows, rows + 1, -1)
    moves[:, :-1] += np.diag(1 - moves.sum(axis=1))
    expected = in_decimals(moves, np.ones(rows)).repeat(columns)
    assert expected.min() > 1e20
    np.testing.assert_allclose(jaxssp.evaluate(env, np.zeros(len(expected), int)), expected, 1e-9)


def test_a_slow_ring_beside_a_large_chain_that_lu_would_fill_in():
    size = 12_000
    rest, ends = np.arange(size - 2), np.tile([size, size - 1], (size - 2, 1))
    targets = np.hstack([np.random.default_rng(0).integers(0, size - 2, (size - 2, 3)), ends])
    entries = np.tile([0.25] * 4 + [1e-20], size - 2), (rest.repeat(5), targets.ravel())
    moves = sparse.csr_array(entries, (size, size + 1)).tolil()
    moves[[-1, -2, -2], [-3, -2, -1]] = 1, 1, 1e-20
    expected = [*[4 * (1 + 2)] * (size - 2), 2e20, 2e20]
    np.testing.assert_allclose(uncapped(moves, np.ones(size)), expected, rtol=1e-11)


def test_too_many_traps_leave_the_other_states_their_values():
    ends = np.append(np.full(1100, 1e-20), 0.5)
    found = uncapped(np.column_stack([np.diag(1 - ends), ends]), np.ones(1101))
    np.testing.assert_array_equal(found, [*[np.nan] * 1100, 2])


def by_steps(moves, costs, steps):
    totals = np.zeros(len(costs))
    for _ in range(steps):
        totals = costs + moves[:, :-1] @ totals
    return totals


@pytest.mark.parametrize("hubs", [False, True])
def test_a_cap_matches_brute_force(hubs):
    for seed in range(10):
        for transitions, costs in awkward_problem(seed), tangle(seed, 30, 1e-3, 3):
            chain = transitions.mean(axis=1), costs.mean(axis=1)
            for steps in 1, 2, 7, 100, 1001:
                np.testing.assert_allclose(capped(*chain, steps, hubs), by_steps(*chain, steps))


def test_a_cap_on_a_factored_problem(monkeypatch):
    monkeypatch.setattr(_factors, "_MAX_TABULATED", 0)
    features, theta, mu = random_factors(0)
    chain = (features @ mu.T).mean(axis=1), (features @ theta).mean(axis=1)
    found = jaxssp.evaluate(envs.from_factors(features, theta, mu), agents.uniform(), max_steps=6)
    np.testing.assert_allclose(found, by_steps(*chain, 6), rtol=1e-6)


@pytest.mark.parametrize("steps", [10**6, 2 * 10**12, 10**18])
@pytest.mark.parametrize("chance", [1e-6, 1e-12, 1e-30])
def test_a_huge_cap_keeps_its_digits(chance, steps):
    found = jaxssp.evaluate(with_exit(*mixed(chance)), np.zeros(5, int), max_steps=steps)
    laps = -np.expm1(steps // 2 * np.log1p(-chance)) / chance
    np.testing.assert_allclose(found[:3], [4, steps, 2 * laps], rtol=1e-12)


def line(size, ahead, back):
    """A walk on a line, whose last state leads to the goal and whose first one cannot go back."""
    moves = ahead * sparse.eye_array(size, size + 1, k=1) + back * sparse.eye_array(
        size, size + 1, k=-1
    )
    return (moves + sparse.coo_array(([back], ([0], [0])), shape=moves.shape)).tocsr()


def test_huge_caps_on_large_problems():
    size, steps = 30_000, 10**15 + 1
    states, ones = np.arange(size), np.ones(size)
    # Certain moves round rings of three, in which only the first state costs.
    rings = sparse.csr_array((ones, (states, states // 3 * 3 + (states + 1) % 3)), (size, size + 1))
    expected = steps // 3 + (states % 3 != 1)
    np.testing.assert_allclose(capped(rings, states % 3 == 0, steps), expected, rtol=0, atol=0.1)
    # Random moves among the first states, until they reach two that alternate for ever.
    rng, rest = np.random.default_rng(0), states[:-2]
    targets = np.column_stack(
        [rng.integers(0, size - 2, (size - 2, 3)), np.full(size - 2, size - 1)]
    )
    entries = np.full(targets.size, 0.25), (rest.repeat(4), targets.ravel())
    moves = sparse.csr_array(entries, (size, size + 1)).tolil()
    moves[-2:, -3:-1] = 0.5
    found = capped(moves, np.append(np.full(size - 2, 9), [1, 3]), 10**9)
    np.testing.assert_allclose(found[:-2], 2 * 10**9 + 4 * (9 - 2) + 1, rtol=1e-12)


def test_a_walk_that_does_not_settle_is_summed_if_it_ends_and_else_refused(monkeypatch):
    monkeypatch.setattr(_capped, "_TRIAL_WORK", 2**22)
    size = 3000
    moves, states = line(size, 0.5, 0.5), np.arange(size)
    expected = size * (size + 1) - states * (states + 1)
    np.testing.assert_allclose(capped(moves, np.ones(size), 10**12), expected, rtol=1e-10)
    np.testing.assert_allclose(capped(moves, states, 1003), by_steps(moves, states, 1003))
    with pytest.raises(ValueError, match=r"max_steps=100,000,000 is too many .* Lower max_steps"):
        capped(moves, np.ones(size), 10**8)


def test_a_sum_that_settles_after_two_steps_were_made_one(monkeypatch):
    monkeypatch.setattr(_capped, "_TRIAL_WORK", 2**24)
    monkeypatch.setattr(_capped, "_MAX_WORK", 2**24)
    monkeypatch.setattr(_capped, "_MAX_DENSE", 0)
    moves = line(12, 0.5, 0.5).toarray()
    moves[-1, -2:] = 0.5, 0
    costs = np.arange(12.0)
    np.testing.assert_allclose(capped(moves, costs, 19_999), by_steps(moves, costs, 19_999), 1e-11)


@pytest.mark.slow
def test_a_cap_matches_rollouts_also_past_the_edge_of_a_dead_end():
    # Action 0 ends, stays, or falls into a pit that costs 3 a step. Action 1 is safe.
    transitions = [[[0.5, 0.2, 0.3], [0, 0, 1]], [[0, 1, 0], [0, 1, 0]]]
    env = envs.from_arrays(transitions, [[1, 1], [3, 3]], layout="SAS")
    played = jaxssp.rollouts(env, agents.uniform(), jax.random.key(0), 4000, max_steps=3)
    expected = 1 + (0.25 + 0.25**2) + 3 * (0.1 + 0.1 * 1.25)
    assert jaxssp.evaluate(env, agents.uniform(), max_steps=3)[0] == pytest.approx(expected)
    assert played.costs.mean() == pytest.approx(expected, abs=0.12)
    assert played.success_rate == pytest.approx(0.65 * (1 + 0.25 + 0.25**2), abs=0.025)
    for cap, error in (0, ValueError), (2.5, TypeError):
        with pytest.raises(error, match="max_steps must be"):
            jaxssp.evaluate(env, agents.uniform(), max_steps=cap)


@pytest.mark.parametrize("form", ["dense", "wide", "sweeps"])
@pytest.mark.slow
def test_policy_values_and_their_gradients_are_nan_only_where_a_slow_state_is_ahead(
    form, monkeypatch
):
    monkeypatch.setattr(_totals, "_MAX_DENSE", 0 if form == "sweeps" else 2048)
    _functions._policy_values.clear_cache()

    def values(costs, moves):
        return jaxssp.policy_values(
            envs.unchecked(moves[:, None], costs[:, None]), np.zeros(5, int)
        )

    with jax.enable_x64(form == "wide"):
        for chance in 1e-15, 1e-30:
            moves, costs = mixed(chance)
            np.testing.assert_allclose(values(costs, moves), [4, np.inf, *[np.nan] * 3], rtol=1e-6)
        for derivative in jax.jacrev, jax.jacfwd:
            visits = derivative(values)(costs, moves)
            np.testing.assert_allclose(visits[0], [4, 0, 0, 0, 0], rtol=1e-6)
            assert np.isnan(visits[2:]).all()
        expected = [4, np.inf, 2000, 1999, 3]
        np.testing.assert_allclose(values(costs, mixed(1e-3)[0]), expected, rtol=1e-3)
    _functions._policy_values.clear_cache()


@pytest.mark.slow
def test_the_probe_needs_only_the_states_that_the_start_can_reach():
    moves, costs = mixed(1e-6)
    env = envs.from_arrays(moves[:, None], costs[:, None], layout="SAS")
    agent = agents.sarsa()
    memory = agent.init(env.space)
    policy = agent.frozen(env.space, memory).policy(env.space, None)
    assert np.isnan(jaxssp.policy_values(env, policy)[2])
    assert jaxssp.probes.policy_value(env, agent, memory, jax.random.key(0)) == pytest.approx(4)
