"""States that hold a typed PRNG key, as Jumanji's do, in files, sweeps and pictures."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxssp
from jaxssp import agents, envs, plot
from jaxssp._sweep._tiles import join

RECORD = jaxssp.Record([1, 2], steps=16)


class Walker(NamedTuple):
    """A file sorts these names, which would put `height` before `x`."""

    key: Any
    x: Any
    height: Any


def walk(first_key):
    """Three steps to the right, from x = 0.5, at a height of 15.5."""
    return envs.from_functions(
        features=lambda s: jnp.eye(2),
        sample=lambda key, s, a: Walker(jax.random.fold_in(s.key, 7), s.x + 1, s.height),
        cost=lambda s, a: 1 + jax.random.uniform(s.key),
        is_goal=lambda s: s.x > 3,
        reset=lambda key: Walker(first_key(key), 0.5, 15.5),
    )


FIRST_KEYS = {
    "the run's": lambda key: key,
    "rbg": lambda key: jax.random.wrap_key_data(jax.random.bits(key, (4,), "uint32"), impl="rbg"),
}


@pytest.fixture(scope="module", params=["the run's", pytest.param("rbg", marks=pytest.mark.slow)])
def env(request):
    return walk(FIRST_KEYS[request.param])


def sweep(env, episodes, **options):
    options |= {"tile_width": 2, "keep_state": True, "record": RECORD}
    return jaxssp.sweep(env, agents.uniform(), 3, episodes, **options)


@pytest.fixture(scope="module")
def result(env):
    return sweep(env, 2)


def reloaded(result, folder):
    result.save(folder / "result.npz")
    return jaxssp.load_result(folder / "result.npz")


def test_a_file_holds_the_words_of_each_key(result, tmp_path):
    words = jax.random.key_data(result.trajectory.state.key)
    following = jax.random.fold_in(result.trajectory.state.key[2, 0], 7)
    np.testing.assert_array_equal(words[2, 1], jax.random.key_data(following))
    for seeds in slice(None), 2, [2, 0], np.array([True, False, True]):
        expected = np.asarray(words)[seeds]
        for found in reloaded(result.take(seeds), tmp_path), reloaded(result, tmp_path).take(seeds):
            np.testing.assert_array_equal(found.trajectory.state["key"], expected)


def test_a_resumed_sweep_is_the_long_one(env, result, tmp_path):
    whole = sweep(env, 5)
    for earlier in result, reloaded(result, tmp_path):
        resumed = sweep(env, 5, resume=earlier)
        np.testing.assert_array_equal(resumed.cost, whole.cost)
        np.testing.assert_array_equal(
            *(jax.random.key_data(r.trajectory.next_state.key) for r in (resumed, whole))
        )
    assert whole.trajectory.valid.sum(axis=1).tolist() == [15] * 3


def test_buffers_of_keys_that_grew_unequally_are_joined(result):
    def with_buffer(size):
        keys = jax.random.split(jax.random.key(size), (3, size))
        return jaxssp.Result(**vars(result) | {"probes": keys})

    parts = [with_buffer(1), with_buffer(2)]
    words = jax.random.key_data(join(parts).probes)
    np.testing.assert_array_equal(words[:3, :1], jax.random.key_data(parts[0].probes))
    np.testing.assert_array_equal(words[3:], jax.random.key_data(parts[1].probes))


def test_a_key_is_no_coordinate_of_a_picture(env, result, tmp_path):
    for each in result, reloaded(result, tmp_path):
        ax = plot.visits(env, each, Figure().subplots(), where=([0, 0], [4, 16]))
        image = ax.images[-1].get_array().filled(0)
        assert np.argwhere(image == 6).tolist() == [[1, 8], [1, 24], [1, 40]]
        ax = plot.visits(env, each.take(0), Figure().subplots())
        assert ax.images[-1].get_extent() == pytest.approx([0.46, 2.54, 14.5, 16.5])
    with pytest.raises(ValueError, match="not those of this problem"):
        plot.visits(envs.puddle_world(), result, Figure().subplots())
