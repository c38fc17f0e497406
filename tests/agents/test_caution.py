"""A policy that lsvi-adaptive freezes avoids what it knows little about."""

import jax
import numpy as np
import pytest

import jaxssp
from jaxssp import agents, envs

pytestmark = pytest.mark.slow

GRID = envs.gridworld("S....\n..#..\n..#..\n.....\n....G", slip=0.1)
ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(GRID.num_states,) * 2))[0]
CASES = {
    "table": (None, "auto"),
    "sparse": (np.eye(GRID.num_states), "auto"),
    "dense": (ROTATION, "auto"),
    "dense, by least squares": (ROTATION, "backups"),
}


def log_of(random_share, steps=1500, grid=GRID):
    """Steps of the optimal policy, mixed with random actions."""
    rng, best = np.random.default_rng(0), np.asarray(grid.reference.gaps).argmin(axis=1)
    step, keys = jax.jit(grid.step), jax.random.split(jax.random.key(0), steps)
    state, rows = 0, []
    for key in keys:
        action = rng.integers(4) if rng.random() < random_share else best[state]
        moved, cost, at_goal = (x.item() for x in step(key, state, np.int32(action)))
        rows.append((state, action, cost, state if at_goal else moved, at_goal))
        state = 0 if at_goal else moved
    return list(zip(*rows, strict=True))


@pytest.fixture(scope="module")
def logs():
    return [log_of(0), log_of(0.3), log_of(1, 6000)]


@pytest.mark.parametrize("case", CASES)
def test_a_policy_from_a_log_is_nearly_optimal_and_survives_a_file(case, logs, tmp_path):
    features, planner = CASES[case]
    env, agent = envs.with_features(GRID, features), agents.lsvi_adaptive(planner=planner)
    for log in logs:
        driver = jaxssp.Driver(agent, env)
        driver.fit(*log)
        driver.frozen().save(tmp_path / "policy.npz")
        policy = agents.load_policy(tmp_path / "policy.npz")
        assert jaxssp.evaluate(env, policy)[0] < 1.08 * jaxssp.solve(GRID).initial_value


@pytest.mark.parametrize("share", [0.1, 0.3])
def test_values_from_a_log_stay_bounded_on_overlapping_features(share):
    rows = ["S.......", "........", *["...#...."] * 3, "........", "........", ".......G"]
    grid = envs.gridworld("\n".join(rows), slip=0.1)
    env = envs.with_features(grid, "radial", side=6)
    driver = jaxssp.Driver(agents.lsvi_adaptive(), env)
    driver.fit(*log_of(share, 3000, grid))
    policy, best = driver.frozen(), jaxssp.solve(grid).initial_value
    assert policy.rule.kind == "replay"
    assert jaxssp.evaluate(env, policy)[0] < 1.08 * best
    for weights in driver.memory.model.weights, policy.rule.weights:
        assert np.abs(weights).max() < 10 * best


@pytest.mark.parametrize("case", ["sparse", "dense, by least squares"])
def test_an_agents_own_play_is_not_taken_for_a_log(case):
    features, planner = CASES[case]
    env, agent = envs.with_features(GRID, features), agents.lsvi_adaptive(planner=planner)
    memory = jaxssp.run(env, agent, jax.random.key(0), 200, record=1).agent_state
    assert memory.payments.foreign_steps < 0.1 * memory.payments.steps
    value = jaxssp.evaluate(env, agent.frozen(env.space, memory))[0]
    assert value < 1.08 * jaxssp.solve(GRID).initial_value
