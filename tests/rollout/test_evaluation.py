"""Rollouts against closed forms and exact values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxssp
from jaxssp import Status, agents, envs

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def coin():
    """Each step costs 2, and ends the episode with chance 1/4."""
    return envs.from_arrays([[[0.75, 0.25]]], [[2.0]])


@pytest.mark.slow
def test_the_mean_its_interval_and_the_lengths(coin):
    played = jaxssp.rollouts(coin, agents.uniform(), KEY, 2500)
    assert played.costs.shape == (2500,) and played.success_rate == 1
    np.testing.assert_array_equal(played.costs, 2 * played.lengths)
    expected = stats.t.interval(0.99, 2499, np.mean(played.costs), stats.sem(played.costs))
    np.testing.assert_allclose(played.interval(0.99), expected, rtol=1e-5)
    assert expected[0] < 8 < expected[1] and played.mean_cost == pytest.approx(np.mean(expected))
    counts = np.bincount(np.minimum(played.lengths, 8))[1:]
    chances = np.append(stats.geom.pmf(range(1, 8), 0.25), 0.75**7)
    assert stats.chisquare(counts, 2500 * chances).pvalue > 0.001


def test_a_cut_off_episode_is_never_averaged_in(coin):
    whole = jaxssp.rollouts(coin, agents.uniform(), KEY, 2500)
    capped = jaxssp.rollouts(coin, agents.uniform(), KEY, 2500, max_steps=3)
    np.testing.assert_array_equal(capped.reached, whole.lengths <= 3)
    np.testing.assert_array_equal(capped.lengths, np.minimum(whole.lengths, 3))
    assert capped.success_rate == pytest.approx(1 - 0.75**3, abs=0.03)
    assert np.isnan([capped.mean_cost, *capped.interval()]).all()
    assert set(np.unique(capped.status)) == {0, Status.STEP_LIMIT}
    assert f"{np.sum(whole.lengths > 3):,} cut off after 3 steps" in repr(capped)


@pytest.mark.slow
def test_an_episode_does_not_depend_on_how_many_there_are_nor_on_jit_and_vmap(coin):
    def costs(key, count):
        return jaxssp.rollouts(coin, agents.uniform(), key, count).costs

    many = jax.jit(jax.vmap(lambda key: costs(key, 1500)))(jnp.stack([KEY, jax.random.key(1)]))
    np.testing.assert_array_equal(many[0, :7], costs(KEY, 7))
    assert (many[0] != many[1]).any()


@pytest.mark.slow
def test_rollouts_on_continuous_states_find_the_optimum():
    env = envs.navigation(2)
    low, high = jaxssp.rollouts(env, agents.make("optimal", env), KEY, 4000).interval(0.999)
    assert low < env.reference.initial_value < high < 1.1 * low


def test_evaluate_takes_agents_that_do_not_learn_and_no_others(env):
    optimal = agents.make("optimal", env)
    np.testing.assert_allclose(jaxssp.evaluate(env, optimal), jaxssp.solve(env).values)
    expected = jaxssp.evaluate(env, np.full((6, 3), 1 / 3))
    np.testing.assert_allclose(jaxssp.evaluate(env, agents.uniform()), expected)
    with pytest.raises(TypeError, match=r"agent\.frozen"):
        jaxssp.evaluate(env, agents.sarsa())
    with pytest.raises(TypeError, match=r"agent\.frozen"):
        jaxssp.rollouts(env, agents.sarsa(), KEY)
    with pytest.raises(TypeError, match=r"use jaxssp\.rollouts"):
        jaxssp.evaluate(envs.pendulum(), agents.uniform())
    with pytest.raises(ValueError, match="num_episodes must be from 1 to 16,777,216"):
        jaxssp.rollouts(env, optimal, KEY, 10**9)
