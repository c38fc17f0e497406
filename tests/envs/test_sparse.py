"""Sparse features, and the bases for many axes."""

import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import jaxssp
from jaxssp import agents, envs

TILES = envs.tile_features([0, 0], [1, 2], (3, 2), tilings=4)
POINT = jnp.array([0.3, 1.9])


def space_of(features, state=POINT):
    return envs.make_space(2, features=features, state=state)


def test_a_tile_is_where_its_definition_puts_it():
    expected = np.zeros((4, 4, 3))
    for j in range(4):
        expected[j, int(0.3 * 3 + j / 4), int(0.95 * 2 + 3 * j % 4 / 4)] = 0.5
    space = space_of(TILES)
    np.testing.assert_array_equal(TILES(POINT), expected.ravel())
    np.testing.assert_array_equal(space.active_features(POINT), np.flatnonzero(expected))
    np.testing.assert_array_equal(space.features(POINT), np.kron(np.eye(2), expected.ravel()))


STATE = {"at": jnp.array([0.3, 1.9, 7.0]), "lamp": 1}
LAMP = envs.sparse_features(lambda lamp: (jnp.array([0, lamp]), jnp.array([3.0, -2.0])), 2)
AT, RAW = TILES.of(lambda state: state["at"][:2]), envs.Features(lambda state: state["at"], 3)


@pytest.mark.parametrize(
    "build, vector, active",
    [
        (lambda: AT, lambda tiles: tiles, 4),
        (lambda: np.float32(3) * AT / 2, lambda tiles: 1.5 * tiles, 4),
        (lambda: jax.jit(lambda features: 2 * features)(AT), lambda tiles: 2 * tiles, 4),
        (lambda: AT.join(LAMP.of(lambda s: s["lamp"])), lambda tiles: [*tiles, 3, -2], 6),
        (lambda: (RAW / 10).join(AT), lambda tiles: [0.03, 0.19, 0.7, *tiles], 7),
        (lambda: RAW.join(AT.dense()), lambda tiles: [0.3, 1.9, 7, *tiles], None),
    ],
)
@pytest.mark.filterwarnings("error")
def test_features_stay_sparse_when_composed_scaled_or_joined(build, vector, active):
    features, expected = build(), np.array(vector(np.asarray(TILES(POINT))))
    space = space_of(features, STATE)
    np.testing.assert_allclose(features(STATE), expected, rtol=1e-6)
    np.testing.assert_allclose(space.features(STATE), np.kron(np.eye(2), expected), rtol=1e-6)
    assert (space.structure.active, features.size) == (active, len(expected))
    indices, values = space.active(STATE) if active else features.active(STATE)
    np.testing.assert_allclose(np.bincount(indices, values, len(expected)), expected, rtol=1e-6)


def test_sparse_features_can_be_pickled():
    space = pickle.loads(pickle.dumps(space_of(2 * TILES)))
    np.testing.assert_array_equal(space.active_features(POINT), TILES.active(POINT)[0])


def test_no_use_of_sparse_features_makes_them_dense_in_silence():
    for build in space_of, lambda features: envs.with_features(envs.grid_3x4(), features):
        with pytest.raises(ValueError, match=r"makes them dense.*tiles\.of\(lambda s: s\[:2\]\)"):
            build(lambda point: TILES(point[:2]))
        for function in jax.jit(TILES), lambda x: 2 * TILES(x), lambda x: jnp.append(TILES(x), 1):
            with pytest.warns(UserWarning, match="makes them dense"):
                build(function)
    with pytest.raises(ValueError, match=r"differ in value: read them with space\.active"):
        space_of(LAMP, 1).active_features(1)


def test_a_table_keeps_the_values_of_sparse_features():
    grid, features = envs.grid_3x4(), TILES.join(envs.Features(lambda point: point, 2))
    env = envs.with_features(grid, features)
    expected = np.kron(np.eye(4), np.asarray(jax.vmap(features)(1.0 * grid.coordinates))[:, None])
    assert env.space.structure.active == 6
    np.testing.assert_array_equal(env.space.table, expected)
    np.testing.assert_array_equal(env.space.features(5), expected[5])
    np.testing.assert_array_equal(envs.stack([env, env]).space.table[1], expected)


@pytest.mark.parametrize("name", ["lsvi-adaptive", "sarsa"])
@pytest.mark.slow
def test_values_that_happen_to_be_equal_learn_as_binary_ones_do(x64, name):
    def weights(features):
        env = envs.with_features(envs.puddle_world(), features)
        agent = agents.make(name, env)
        result = jaxssp.run(env, agent, jax.random.key(0), 9, max_steps=25)
        return agent.q_values(env.space, result.agent_state, jnp.array([0.25, 0.6]))

    tiles = envs.tile_features([0, 0], [1, 1], 4)
    padded = envs.sparse_features(
        lambda x: (jnp.append(tiles.active(x)[0], 7), jnp.array([3.0] * 4 + [0])), tiles.size
    )
    expected = weights(tiles)
    np.testing.assert_array_equal(weights(5 * tiles), expected)
    np.testing.assert_allclose(weights(padded), expected, rtol=1e-9)


def test_tile_coding_takes_tiles_for_each_axis():
    places = np.argwhere(np.ones((4, 6)))
    assert envs.tile_coding(places, [2, 3], 1).sum(axis=0).tolist() == [4] * 6
    with pytest.raises(ValueError, match="one for each of the 2 axes"):
        envs.tile_coding(places, [2, 3, 4])


def test_an_index_that_comes_twice_counts_twice():
    features = envs.sparse_features(lambda x: jnp.array([1, 1, 0, 2]), 4)
    np.testing.assert_array_equal(features(0), [0.5, 1, 0.5, 0])


@pytest.mark.parametrize("name", ["lsvi-adaptive", "sarsa"])
@pytest.mark.parametrize("index", [-1, 40])
@pytest.mark.slow
def test_an_index_out_of_range_is_never_clamped(name, index):
    features = envs.sparse_features(lambda x: jnp.where(x[0] > 0.3, index, jnp.arange(2)), 40)
    env = envs.with_features(envs.puddle_world(), features)
    with pytest.raises(ValueError, match=f"active feature {index}"):
        agents.make(name, env)
    agent = agents.make(name, envs.puddle_world())
    assert jaxssp.run(env, agent, jax.random.key(0), 5).status == jaxssp.Status.NOT_FINITE


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: envs.sparse_features(jnp.asarray, 2**20 + 1), "size must be from 1 to 1,048,576"),
        (lambda: space_of(envs.sparse_features(jnp.asarray, 9)), "floats, not float32"),
        (lambda: envs.fourier_features([0] * 30, [1] * 30), "the limit is 65,536"),
        (lambda: envs.random_features([0], [1], width=0), "width"),
    ],
)
def test_bad_features_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_table_is_sparse_however_it_is_given(env):
    table = envs.tile_coding(np.arange(6), 3, 2)
    for given in table, sparse.coo_matrix(table), envs.tile_coding(np.arange(6), 3, 2, dense=False):
        space = envs.with_features(env, given).space
        np.testing.assert_array_equal(space.active_features(4), np.flatnonzero(table[4]))
        np.testing.assert_allclose(space.table[4], np.kron(np.eye(3), table[4]), rtol=1e-6)
        np.testing.assert_array_equal(space.features(4), space.table[4])
    both = envs.stack([envs.with_features(env, table), envs.with_features(env, table[::-1])])
    np.testing.assert_array_equal(both.space.table[1], space.table[::-1])
    with pytest.raises(ValueError, match="not sparse"):
        envs.with_features(env, table * np.arange(1, 7)[:, None]).space.active_features(0)


def test_a_sparse_table_of_a_million_columns_is_never_written_out(env):
    table = sparse.csr_array((np.ones(6), (np.arange(6), 9999 * np.arange(6))), shape=(6, 2**20))
    space = envs.with_features(env, table).space
    assert space.dim == 3 * 2**20 and max(leaf.size for leaf in jax.tree.leaves(space)) == 18


@pytest.mark.parametrize("coupling", [None, 1, 2])
def test_fourier_features_are_the_cosines_of_the_basis(coupling):
    point = np.array([0.2, 1.0, -0.4])
    waves = [
        c for c in itertools.product(range(3), repeat=3) if np.count_nonzero(c) <= (coupling or 3)
    ]
    expected = np.cos(np.pi * np.array(waves) @ ((point + 1) / 4)) / np.sqrt(len(waves))
    found = envs.fourier_features([-1] * 3, [3] * 3, 2, coupling=coupling)(point)
    np.testing.assert_allclose(np.sort(found), np.sort(expected), atol=1e-6)


def test_random_features_approach_a_gaussian_kernel():
    features = jax.vmap(envs.random_features([0] * 6, [2] * 6, 20_000, width=0.4))
    points = np.random.default_rng(0).uniform(0, 2, (5, 6))
    table, distances = features(points), np.linalg.norm(points[:, None] - points, axis=-1) / 2
    np.testing.assert_allclose(
        2 * table @ table.T, np.exp(-((distances / 0.4) ** 2) / 2), atol=0.03
    )
