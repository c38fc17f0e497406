"""The control problems, features for continuous states, and gymnax."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxssp
from jaxssp import agents, envs

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

KEY = jax.random.key(0)


def test_the_car_equals_gymnasiums_step_for_step(x64):
    env, theirs = envs.mountain_car(), gymnasium.make("MountainCar-v0").unwrapped
    step, rng, walls = jax.jit(env.step), np.random.default_rng(0), 0
    for seed in range(6):
        theirs.reset(seed=seed)
        state, ended = jnp.array(theirs.state), False
        while not ended:
            action = int(rng.integers(3) if rng.random() < 0.1 else 2 * (state[1] > 0))
            _, reward, ended, _, _ = theirs.step(action)
            state, cost, at_goal = step(KEY, state, action)
            np.testing.assert_allclose(state, theirs.state, atol=1e-9)
            assert (cost, at_goal) == (-reward, ended)
            walls += state[0] == -1.2
    starts = jax.vmap(env.reset)(jax.random.split(KEY, 1000))
    assert walls and not starts[:, 1].any()
    np.testing.assert_allclose([starts[:, 0].min(), starts[:, 0].max()], [-0.6, -0.4], atol=0.002)


def test_the_acrobot_equals_gymnasiums_step_for_step(x64):
    env, theirs = envs.acrobot(), gymnasium.make("Acrobot-v1").unwrapped
    step, rng, goals = jax.jit(env.step), np.random.default_rng(0), 0
    limits = np.pi * np.array([1, 1, 4, 9])
    for state in rng.uniform(-limits, limits, (600, 4)):
        if -np.cos(state[0]) - np.cos(state[0] + state[1]) <= 1:
            theirs.state, action = state, int(rng.integers(3))
            ended = theirs.step(action)[2]
            moved, cost, at_goal = step(KEY, state, action)
            np.testing.assert_allclose(moved, theirs.state, atol=1e-7)
            assert (cost, at_goal) == (1, ended)
            goals += ended
    starts = jax.vmap(env.reset)(jax.random.split(KEY, 1000))
    assert goals > 20 and np.allclose([starts.min(0), starts.max(0)], [[-0.1], [0.1]], atol=0.002)


def test_the_pendulum_equals_gymnasiums_step_for_step(x64):
    env, theirs = envs.pendulum(), gymnasium.make("Pendulum-v1").unwrapped
    step, rng, goals = jax.jit(env.step), np.random.default_rng(0), 0
    for state in rng.uniform([-np.pi, -8], [np.pi, 8], (3000, 2)):
        if abs(state[0]) >= 0.2 or abs(state[1]) >= 1:
            theirs.state, action = state, int(rng.integers(3))
            theirs.step(np.array([2.0 * (action - 1)]))
            angle, velocity = np.angle(np.exp(1j * theirs.state[0])), theirs.state[1]
            moved, cost, at_goal = step(KEY, state, action)
            np.testing.assert_allclose(moved, [angle, velocity], atol=1e-9)
            assert (cost, at_goal) == (1, abs(angle) < 0.2 and abs(velocity) < 1)
            goals += at_goal
    starts = jax.vmap(env.reset)(jax.random.split(KEY, 1000))
    corners = [[np.pi - 0.1, -0.05], [np.pi, 0.05]]
    assert goals and np.allclose([starts.min(0), starts.max(0)], corners, atol=0.002)


def test_the_puddle_world_has_its_costs_moves_and_goal():
    env, keys = envs.puddle_world(), jax.random.split(KEY, 4000)
    step = jax.jit(jax.vmap(env.step, (0, None, None)))
    costs = {(0.25, 0.6): 1, (0.2, 0.75): 41, (0.45, 0.75): 81, (0.05, 0.75): 21, (0.51, 0.32): 1}
    for point, cost in costs.items():
        assert step(keys, jnp.array(point), 0)[1][0] == pytest.approx(cost, abs=1e-3)
    for action, move in enumerate([(0, 0.05), (0.05, 0), (0, -0.05), (-0.05, 0)]):
        moves = step(keys, env.reset(KEY), action)[0] - np.array([0.25, 0.6])
        np.testing.assert_allclose([moves.mean(0), moves.std(0)], [move, [0.01] * 2], atol=1e-3)
    moved, _, at_goal = step(keys, jnp.array([1.0, 0.85]), 0)
    assert moved.max() == 1 and 0 < at_goal.mean() < 1
    np.testing.assert_array_equal(at_goal, moved.sum(1) >= 1.9)


def test_the_sizes_of_the_default_tiles():
    names = "acrobot", "puddle-world", "pendulum"
    assert [envs.make(name).dim for name in names] == [3 * 8 * 7**4, 4 * 8 * 81, 3 * 8 * 81]
    cars = envs.mountain_car("tiles", 8, 8), envs.mountain_car("tiles"), envs.mountain_car()
    assert [car.dim for car in cars] == [3 * 8 * 81, 3 * 8 * 81, 3 * 100]


def test_radial_features_are_normalised_gaussians():
    features, point = envs.radial_features([0, -1], [2, 1], (3, 5), width=0.8), np.array([0.3, 0.4])
    centres = np.stack(np.meshgrid([0, 1, 2], np.linspace(-1, 1, 5), indexing="ij"), -1)
    bumps = np.exp(-(((point - centres) / [0.8, 0.4]) ** 2).sum(-1) / 2).ravel()
    np.testing.assert_allclose(features(point), bumps / np.linalg.norm(bumps), atol=1e-6)
    np.testing.assert_array_equal(features(np.array([9.0, -9])), features(np.array([2.0, -1])))


def test_tile_features_overlap_less_with_distance():
    features = jax.vmap(envs.tile_features([0], [1], 4, tilings=4))
    table = features(jnp.array([0.01, 0.02, 0.14, 0.3, 1.0]))
    np.testing.assert_allclose(table @ table[0], [1, 1, 0.5, 0, 0])
    np.testing.assert_allclose(np.linalg.norm(table, axis=1), 1)
    with pytest.raises(ValueError, match="the limit is 1,048,576"):
        envs.tile_features([0] * 30, [1] * 30)


@pytest.fixture
def gymnax():
    return pytest.importorskip("gymnax")


@pytest.mark.slow
def test_a_gymnax_car_has_no_time_limit_and_no_reset(gymnax):
    env, ours = envs.from_gymnax(*gymnax.make("MountainCar-v0")), envs.mountain_car()
    jaxssp.check_env(env, steps=300)
    idle = jaxssp.run(env, agents.uniform(), KEY, 1, max_steps=500, record=jaxssp.Record(1, 500))
    path = idle.trajectory
    assert idle.status == jaxssp.Status.STEP_LIMIT and (path.cost == 1).all()
    moved = jax.vmap(ours.step, (None, 0, 0))(KEY, path.state["observation"], path.action)[0]
    np.testing.assert_allclose(path.next_state["observation"], moved, atol=1e-6)

    state, step, at_goal = env.reset(KEY), jax.jit(env.step), False
    while not at_goal:
        state, _, at_goal = step(KEY, state, 2 * (state["observation"][1] > 0).astype(int))
    after, cost, at_goal = step(KEY, state, jnp.int32(0))
    assert after["observation"][0] == state["observation"][0] >= 0.5 and cost == 0 and at_goal


@pytest.mark.slow
def test_an_agent_learns_gymnaxs_four_rooms(gymnax):
    rooms, features = gymnax.make("FourRooms-misc"), envs.radial_features([0, 0], [12, 12], 7)
    env = envs.from_gymnax(*rooms, features=lambda seen: features(seen[:2]), cost=1.0)
    early, total = jaxssp.run(env, agents.lsvi_adaptive(), KEY, 100, record=2).cost
    assert total - early < 0.6 * early


@pytest.mark.parametrize(
    "name, options, message",
    [
        ("CartPole-v1", {"features": lambda seen: seen}, "negative cost"),
        ("Catch-bsuite", {"features": jnp.ravel, "cost": 1.0}, "seem to be failures"),
        ("Pendulum-v1", {}, "discrete actions"),
    ],
)
@pytest.mark.slow
def test_what_is_no_shortest_path_problem_is_refused(gymnax, name, options, message):
    with pytest.raises(ValueError, match=message):
        envs.from_gymnax(*gymnax.make(name), **options)
