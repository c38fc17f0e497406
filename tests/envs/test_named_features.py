"""Coordinates, features by name, and stacks of problems from functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from oracles import assert_same

import jaxssp
from jaxssp import agents, envs
from jaxssp.experiment import Experiment, load_report

KEY = jax.random.key(0)
POINT = jnp.array([0.3, 0.6])


def walk(price, **options):
    """Two moves of a quarter, either way, on a line that ends at 1."""
    return envs.from_functions(
        **{
            "features": "tiles",
            "box": ([0], [1]),
            "sample": lambda key, x, a: jnp.clip(x + (a - 0.5) / 2, 0, 1),
            "cost": price,
            "is_goal": lambda x: x[0] >= 1,
            "reset": lambda key: jnp.zeros(1),
            "num_actions": 2,
        }
        | options
    )


def test_maps_grids_and_tracks_have_coordinates(tmp_path, env):
    grid = envs.gridworld("S#G\n...")
    assert grid.coordinates.tolist() == [[0, 0], [1, 0], [1, 1], [1, 2]]
    assert_same(grid.box, (np.zeros(2), np.array([1.0, 2.0])))
    track = envs.racetrack("@@@@@\n@s f@\n@@@@@", error_probability=0)
    assert track.coordinates[:2].tolist() == [[1, 1, 0, 0], [1, 2, 0, 1]]
    (tmp_path / "a.map").write_text("type octile\nheight 2\nwidth 3\nmap\n.@.\n...\n")
    city = envs.load(tmp_path / "a.map", initial=(0, 0), goal=(2, 0))
    assert [f"({x}, {y})" for y, x in city.coordinates] == city.state_names
    assert env.coordinates is None and env.box is None


@pytest.mark.parametrize(
    "name, sizes, build",
    [
        ("tiles", {"side": 3, "tilings": 2}, lambda *box: envs.tile_features(*box, 3, tilings=2)),
        ("radial", {"side": 3, "width": 1}, lambda *box: envs.radial_features(*box, 3, width=1)),
        ("fourier", {"side": 3}, lambda *box: envs.fourier_features(*box, 2)),
        ("random", {"size": 9, "seed": 2}, lambda *box: envs.random_features(*box, 9, seed=2)),
    ],
)
def test_a_name_gives_those_features_over_the_box(name, sizes, build):
    puddles = envs.make("puddle-world", features=name, **sizes)
    expected = np.kron(np.eye(4), build([0, 0], [1, 1])(POINT))
    np.testing.assert_allclose(puddles.features(POINT), expected, atol=1e-6)
    grid = envs.make("grid-3x4", features=name, **sizes)
    expected = np.kron(np.eye(4), build([0, 0], [2, 3])(jnp.array([1.0, 2.0])))
    np.testing.assert_allclose(grid.features(6), expected, atol=1e-6)
    assert (grid.space.structure.active is not None) == (name == "tiles")


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: envs.make("detour", features="tiles"), "need a problem with coordinates"),
        (lambda: envs.make("detour", features=jnp.sin), "no coordinates"),
        (lambda: envs.make("gridworld", features="tile"), "Did you mean 'tiles'"),
        (lambda: envs.make("gridworld", features="radial", tilings=2), "option of radial"),
        (lambda: envs.make("gridworld", features="one-hot", side=2), "only features that are"),
        (lambda: envs.make("racetrack", features="tiles", side=99), "the limit is"),
        (lambda: walk(lambda x, a: 1.0, box=([0, 0], [1, 1])), "a state has 1 numbers"),
        (lambda: walk(lambda x, a: 1.0, box=None), r"box=\(low, high\)"),
    ],
)
def test_features_that_cannot_be_built_say_why(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.slow
def test_a_problems_own_side_is_not_that_of_its_features():
    assert envs.make("navigation", side=2, features="radial", feature_side=3).dim == 4 * 9


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:random walks met no end")
def test_gymnax_takes_other_features_and_its_advice_works():
    gymnax = pytest.importorskip("gymnax")
    with pytest.raises(ValueError, match="features='random'"):
        envs.from_gymnax(*gymnax.make("Acrobot-v1"))
    acrobot = envs.from_gymnax(*gymnax.make("Acrobot-v1"), features="random")
    result = jaxssp.sweep(acrobot, agents.lsvi_adaptive(), 2, 60, record=[40])
    assert (result.per_episode("length")[:, -1] < 200).all()
    state = acrobot.reset(KEY)
    other = envs.with_features(acrobot, lambda observation: observation[:2])
    assert_same(other.features(state)[0, :2], state["observation"][:2])
    assert envs.with_features(acrobot, "tiles", side=2, tilings=2).dim == 3 * 2 * 3**6


@pytest.mark.parametrize("is_bound", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_stack_of_continuous_problems_runs_as_each_does_alone(is_bound):
    def priced(price):
        return Partial(lambda price, x, a: price, price) if is_bound else lambda x, a: price

    prices = [1.0, 5.0, 2.0]
    stack = envs.stack([walk(priced(price)) for price in prices])
    assert stack.batch_shape == (3,)
    runs = jax.vmap(lambda env, agent: jaxssp.run(env, agent, KEY, 5, record=1))(
        stack, agents.make("sarsa", stack)
    )
    np.testing.assert_allclose(runs.cost[:, 0], runs.steps * np.array(prices))
    with pytest.raises(ValueError, match="got a stack"):
        jaxssp.sweep(stack, agents.sarsa(), 2, 5)
    with pytest.raises(ValueError, match="one shape"):
        envs.stack([walk(priced(1.0)), walk(priced(1.0), features="radial")])


@pytest.mark.slow
def test_a_networks_parameters_are_swept_with_vmap():
    def network(weights, point):
        return jnp.tanh(weights @ jnp.append(point, 1)) / 3

    def cost(weights):
        env = envs.with_features(walk(lambda x, a: 1.0), Partial(network, weights))
        return jaxssp.run(env, agents.sarsa(), KEY, 5, record=1, max_steps=500).steps

    weights = 3 * jax.random.normal(KEY, (3, 8, 2))
    assert jax.vmap(cost)(weights).tolist() == [int(cost(each)) for each in weights]


@pytest.mark.slow
def test_an_experiment_sweeps_named_features_and_your_own(tmp_path):
    (tmp_path / "a.toml").write_text(
        'seeds = 2\nepisodes = 4\nagents = ["sarsa"]\nrank_by = "final"\n'
        '[[problems]]\nname = "grid-3x4"\nfeatures = "tiles"\nside = [2, 3]\ntilings = 1\n'
        '[[problems]]\nname = "grid-3x4"\nfeatures = { name = "fourier", side = 3 }\n'
    )
    report = Experiment.load(tmp_path / "a.toml").run(tmp_path / "named")
    assert [r.settings["dim"] for r in report.results.values()] == [4 * 9, 4 * 16, 4 * 9]

    def own(scale):
        features = {"line": lambda x: jnp.append(scale * x, 1), "bumps": "radial"}
        problem = {"name": walk(lambda x, a: 1.0), "label": "walk", "features": features}
        return Experiment([problem], ["uniform"], 2, 4).run(tmp_path / "own")

    own(1.0).write(tmp_path / "own")
    titles = [cell.problem_title for cell in load_report(tmp_path / "own").results]
    assert titles == ["walk features=line", "walk features=bumps"]
    assert (tmp_path / "own/plots/learning-walk-features-line.png").exists()
    with pytest.warns(UserWarning, match="features=line is computed again.*another problem"):
        own(0.5)
