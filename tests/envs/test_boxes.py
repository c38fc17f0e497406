"""Every coordinate of a state gets its own bounds, and every axis of a tiling its own shifts."""

import dataclasses
import math
import typing

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_same

import jaxssp
from jaxssp import envs
from jaxssp.experiment import Experiment

LOW, HIGH = {"x": -1.2, "v": -0.07}, {"x": 0.6, "v": 0.07}


def car(box, state, features="tiles"):
    return envs.from_functions(
        features=features,
        box=box,
        sample=lambda key, state, action: state,
        cost=lambda state, action: 1.0,
        is_goal=lambda state: False,
        reset=lambda key: state,
        num_actions=3,
    )


@pytest.mark.parametrize("name", ["tiles", "radial", "fourier", "random"])
def test_a_dictionary_takes_a_box_like_itself(name):
    state = {"x": 0.3, "v": -0.02, "key": jax.random.key(0)}
    env, flat = car((LOW, HIGH), state, name), ([-0.07, -1.2], [0.07, 0.6])
    expected = car(flat, jnp.array([-0.02, 0.3]), name).features(jnp.array([-0.02, 0.3]))
    assert_same(env.features(state), expected)
    assert_same(envs.with_features(env, name).features(state), expected)
    assert env.box[0]["x"] == -1.2


class Named(typing.NamedTuple):
    x: float
    v: float


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Declared:
    x: float
    v: float


@chex.dataclass
class Sorted:
    x: float
    v: float


def test_a_flat_box_is_refused_wherever_jax_reorders_the_state():
    flat, parts = ([-1.2, -0.07], [0.6, 0.07]), {"x": 0.3, "v": -0.02}
    tiles = envs.tile_features(*flat)
    for state in (0.3, -0.02), Named(**parts), Declared(**parts):
        assert_same(tiles(state), tiles(jnp.array([0.3, -0.02])))
    for state in parts, Sorted(**parts), [parts]:
        for use in tiles, lambda state: car(flat, state):
            with pytest.raises(ValueError, match="give low and high the state's own structure"):
                use(state)
    own = envs.tile_features(LOW, HIGH, {"x": 2, "v": 5})
    assert_same(
        own(Sorted(**parts)), envs.tile_features([-0.07, -1.2], [0.07, 0.6], [5, 2])([-0.02, 0.3])
    )
    for state in {"x": 0.3, "w": 0.0}, jnp.zeros(2):
        with pytest.raises(ValueError, match="the box has the parts"):
            own(state)
    with pytest.raises(ValueError, match="with the structure of low and high"):
        envs.tile_features(LOW, HIGH, [2, 5])


@pytest.mark.parametrize("bound", [np.inf, 3.4e38, np.finfo(float).max, 2**31 - 1, 2**63 - 1])
def test_a_number_that_stands_for_no_bound_is_refused(bound):
    factories = (
        envs.tile_features,
        envs.radial_features,
        envs.fourier_features,
        envs.random_features,
    )
    for build in *factories, lambda *box: car(box, jnp.zeros(2)):
        for box in ([0, -bound], [1, 1]), ([0, 0], [1, bound]):
            with pytest.raises(ValueError, match="both finite"):
                build(*box)


def cuts(code, axis, tilings):
    """Where along an axis each tiling's first tile ends, in steps of 1 / (2 · tilings)."""
    points = np.zeros((2 * tilings, 4))
    points[:, axis] = (np.arange(2 * tilings) + 0.5) / (2 * tilings)
    active = np.nonzero(code(points))[1].reshape(len(points), tilings)
    return (active != active[0]).argmax(axis=0)


@jax.jit
def vectors(features, points):
    return jax.vmap(features)(points)


@pytest.mark.parametrize("tilings", range(1, 13))
@pytest.mark.parametrize("kind", ["tile_features", "tile_coding"])
def test_every_axis_has_every_shift(kind, tilings):
    def code(points):
        if kind == "tile_features":
            return vectors(envs.tile_features([0] * 4, [1] * 4, 2, tilings=tilings), points)
        return envs.tile_coding(np.vstack([points, np.zeros(4), np.ones(4)]), 2, tilings)[:-2]

    found = np.array([cuts(code, axis, tilings) for axis in range(4)])
    assert_same(np.sort(found), np.tile(np.arange(1, tilings + 1), (4, 1)))
    assert tilings < 3 or (found[0] != found[1]).any()
    for axis in range(4):  # Shifts that were right before stay.
        if all(math.gcd(2 * i + 1, tilings) == 1 for i in range(axis + 1)):
            assert_same(found[axis], tilings - np.arange(tilings) * (2 * axis + 1) % tilings)


@pytest.mark.parametrize("problem", ["mountain-car", "acrobot", "puddle-world", "pendulum"])
def test_named_features_have_one_set_of_defaults(problem):
    for name, default in ("tiles", {"tilings": 8}), ("radial", {"width": 0.7}), ("fourier", {}):
        built = [
            envs.make(problem, features=name),
            envs.make(problem, features=name, **default),
            envs.with_features(envs.make(problem), name),
            getattr(envs, problem.replace("-", "_"))(name),
        ]
        assert len({env.dim for env in built}) == 1
    assert envs.make("mountain-car", features="radial").dim == 300
    assert envs.with_features(envs.acrobot("radial"), "tiles").dim == 57_624


def test_a_label_shows_the_sizes_that_a_name_stands_for():
    problems = [{"name": "mountain-car", "features": ["radial", "tiles"], "tilings": 2}, "detour"]
    described = Experiment(problems, ["uniform"], 1, 1).describe()
    assert "features=radial tilings=2 (side=10 d=300)" in described
    assert "features=tiles tilings=2 (side=8 d=486)" in described and "detour (" not in described


@pytest.mark.slow
def test_a_state_with_a_key_can_be_drawn():
    env = car((LOW, HIGH), {"x": 0.3, "v": -0.02, "key": jax.random.key(0)})
    agent = jaxssp.agents.sarsa()
    ax = jaxssp.plot.values(env, agent=agent.frozen(env.space, agent.init(env.space)))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("v", "x")
