from fractions import Fraction

import jax
import numpy as np
import pytest
from oracles import awkward_problem, brute_force, policy_value, random_factors

import jaxssp
from jaxssp import agents, envs


@pytest.mark.parametrize("seed", range(60))
def test_matches_brute_force(seed):
    transitions, costs = awkward_problem(seed)
    expected = brute_force(transitions, costs)
    if np.isinf(expected[0]):
        with pytest.raises(ValueError, match="start state 0"):
            envs.from_arrays(transitions, costs)
        return
    env = envs.from_arrays(transitions, costs)
    best = jaxssp.solve(env)
    np.testing.assert_allclose(best.values, expected, atol=1e-12)
    np.testing.assert_allclose(jaxssp.evaluate(env, best.policy), expected, atol=1e-12)
    uniform = np.full(costs.shape, 1 / 3)
    np.testing.assert_allclose(
        jaxssp.evaluate(env, uniform), policy_value(transitions, costs, uniform), atol=1e-12
    )


def test_constants_follow_their_definitions():
    features, theta, mu = random_factors(0, states=4)
    transitions, costs = features @ mu.T, features @ theta
    best = jaxssp.solve(envs.from_factors(features, theta, mu, [0.5, 0, 0.5, 0]))
    values = brute_force(transitions, costs)
    q_values = costs + transitions[..., :-1] @ values
    times = policy_value(transitions, np.ones_like(costs), np.eye(3)[q_values.argmin(1)])
    np.testing.assert_allclose(best.q_values, q_values, rtol=1e-12)
    found = best.initial_value, best.b_star, best.t_star, best.c_min, best.gap_min
    gap = (np.sort(q_values)[:, 1] - values).min()
    np.testing.assert_allclose(
        found, (values[::2].mean(), values.max(), times.max(), costs.min(), gap)
    )


@pytest.mark.parametrize("chance", [1e-3, 1e-6, 1e-12])
def test_a_rare_goal_is_solved_within_the_error_bound(chance):
    env = envs.from_arrays([[[1 - chance, chance]]], [[1]])
    best = jaxssp.solve(jax.device_put(env))
    assert best.initial_value == pytest.approx(1 / chance, rel=1e-14)
    assert abs(Fraction(best.initial_value) - 1 / Fraction(chance)) <= best.error_bound
    assert best.error_bound < 1e-14 / chance**2


@pytest.mark.slow
def test_simulating_a_probability_near_the_resolution_warns():
    env = envs.from_arrays([[[1 - 1e-7, 1e-7]]], [[1]])
    with pytest.warns(RuntimeWarning, match="resolution"):
        env.step(jax.random.key(0), 0, 0)


@pytest.mark.slow
def test_a_dead_end_is_solved_and_refused_to_learners():
    env = envs.from_arrays(
        [[[0, 0.5, 0.5], [0, 0, 1]], [[0, 1, 0], [0, 1, 0]]], [[1, 5], [0, 0]], layout="SAS"
    )
    best = jaxssp.solve(env)
    assert best.values.tolist() == [5, np.inf]
    assert (best.b_star, best.t_star, best.c_min) == (5, 1, 1)
    with pytest.raises(ValueError, match="state 1"):
        agents.make("lsvi-ucb", env, 10)
    key = jax.random.key(0)
    assert jaxssp.run(env, agents.make("optimal", env), key, 20).cost[-1] == 100
    assert jaxssp.run(env, agents.uniform(), key, 20).status == jaxssp.Status.DEAD_END


def test_unreachable_states_do_not_count():
    best = jaxssp.solve(envs.from_arrays([[[0, 0, 1]], [[0, 0.9, 0.1]]], [[1], [0.5]]))
    assert (best.b_star, best.t_star, best.c_min) == (1, 1, 1)
    assert best.values[1] == pytest.approx(5)


@pytest.mark.slow
def test_a_free_loop_does_not_beat_the_exit():
    env = envs.from_arrays([[[1, 0], [0, 1]]], [[0, 1]])
    assert jaxssp.solve(env).initial_value == 1
    assert jaxssp.run(env, agents.make("optimal", env), jax.random.key(0), 5).steps == 5
    with pytest.raises(ValueError, match="c_min > 0"):
        agents.make("lsvi-ucb-gap", env, 10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gap_min_skips_ties_at_the_inputs_precision(dtype):
    transitions = np.array([[[0.9, 0.1], [0.7, 0.3], [0, 1]]], dtype)
    env = envs.from_arrays(transitions, np.array([[0.1, 0.3, 1.25]], dtype))
    assert jaxssp.solve(env).gap_min == pytest.approx(0.25, rel=1e-5)


@pytest.mark.slow
def test_a_large_factored_problem_satisfies_bellmans_equation():
    features, theta, mu = random_factors(1, states=3000, dim=4)
    env = envs.from_factors(features, theta, mu)
    values = np.zeros(3001)
    for _ in range(400):
        values[:-1] = (features @ (theta + values @ mu)).min(1)
    np.testing.assert_allclose(jaxssp.solve(env).values, values[:-1], rtol=1e-12)
    keys = jax.random.split(jax.random.key(0), 40_000)
    drawn = np.asarray(jax.vmap(lambda key: env.step(key, 7, 1)[0])(keys))
    observed = np.bincount(drawn, minlength=3001).cumsum() / len(drawn)
    assert np.abs(observed - (mu @ features[7, 1]).cumsum()).max() < 0.01


def test_evaluate_refuses_what_is_not_a_policy(env):
    with pytest.raises(ValueError, match="state 2 is 7"):
        jaxssp.evaluate(env, [0, 0, 7, 0, 0, 0])
    with pytest.raises(ValueError, match=r"\[6\] actions"):
        jaxssp.evaluate(env, [0, 0])


@pytest.mark.parametrize("rows, columns, slip", [(20, 3, 0.15), (16, 16, 0.01), (30, 2, 0.9)])
@pytest.mark.slow
def test_a_slippery_grid_matches_value_iteration(rows, columns, slip):
    lines = ["S".ljust(columns, "."), *["." * columns] * (rows - 2), "G".rjust(columns, ".")]
    env, values = envs.gridworld("\n".join(lines), slip=slip), np.zeros((rows, columns))
    for _ in range(5000):
        edge = np.pad(values, 1, "edge")
        ahead = np.stack([edge[:-2, 1:-1], edge[2:, 1:-1], edge[1:-1, :-2], edge[1:-1, 2:]])
        values = 1 + ((1 - slip) * ahead + slip / 3 * (ahead.sum(0) - ahead)).min(0)
        values[-1, -1] = 0
    np.testing.assert_allclose(jaxssp.solve(env).values, values.ravel()[:-1], rtol=1e-9)
