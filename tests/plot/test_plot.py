import jax
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxssp
from jaxssp import agents, envs, plot

MAP = "S#G\n.2."


@pytest.fixture
def ax():
    return Figure().subplots()


def picture(ax):
    return ax.images[-1].get_array().filled(np.nan)


def arrows(ax):
    """Each arrow as {(row, column): (down, right)}."""
    quiver = ax.collections[-1]
    return {
        (y, x): (v, u) for x, y, u, v in zip(quiver.X, quiver.Y, quiver.U, quiver.V, strict=True)
    }


def test_values_stand_in_their_cells(ax):
    assert plot.values(envs.gridworld(MAP, slip=0), ax) is ax
    np.testing.assert_array_equal(picture(ax), [[5, np.nan, np.nan], [4, 3, 1]])


def test_arrows_and_visits_follow_the_only_way_to_the_goal():
    env, (left, right) = envs.gridworld(MAP, slip=0), Figure().subplots(1, 2)
    agent = agents.make("optimal", env)
    result = jaxssp.run(env, agent, jax.random.key(0), 3, record=jaxssp.Record(steps=50))
    way = {(0, 0): (1, 0), (1, 0): (0, 1), (1, 1): (0, 1), (1, 2): (-1, 0)}
    assert arrows(plot.policy(env, left)) == way
    assert arrows(plot.policy(env, left, agent=agent, result=result)) == way
    visits = picture(plot.visits(env, result, right))
    np.testing.assert_array_equal(visits, [[3, np.nan, np.nan], [3, 3, 3]])


@pytest.mark.slow
def test_the_square_is_drawn_with_its_start_at_the_bottom_left(ax):
    env = envs.navigation()
    values = picture(plot.values(env, ax))
    assert np.isnan(values[:6, -6:]).all() and np.isnan(values).sum() == 36
    assert values[-3, 2] == pytest.approx(float(env.reference.initial_value), abs=0.01)
    record = jaxssp.Record(steps=1)
    result = jaxssp.run(env, agents.make("optimal", env), jax.random.key(0), 1, record=record)
    assert np.argwhere(picture(plot.visits(env, result, ax)) > 0).tolist() == [[21, 2]]


def test_what_cannot_be_drawn_is_refused(env, ax):
    with pytest.raises(TypeError, match="only a gridworld"):
        plot.values(env, ax)
    with pytest.raises(ValueError, match=r"shape \(4,\)"):
        plot.values(envs.gridworld(MAP), ax, values=[1.0])


@pytest.mark.slow
def test_learned_values_are_the_agents_own(ax):
    env, agent = envs.gridworld(MAP, slip=0), agents.lsvi_adaptive(bonus_scale=0)
    result = jaxssp.run(env, agent, jax.random.key(0), 2000)
    learned = picture(plot.values(env, ax, agent=agent, result=result))
    np.testing.assert_allclose(learned, [[5, np.nan, np.nan], [4, 3, 1]], atol=0.1)


@pytest.mark.slow
def test_any_two_numbers_can_be_drawn(ax):
    env = envs.from_functions(
        features=lambda s: jax.numpy.eye(2),
        sample=lambda key, s, a: {"x": s["x"] + 1, "y": s["y"]},
        cost=lambda s, a: 1.0,
        is_goal=lambda s: s["x"] > 3,
        reset=lambda key: {"x": 0.5, "y": 15.5},
    )
    result = jaxssp.run(env, agents.uniform(), jax.random.key(0), 2, record=jaxssp.Record(steps=9))
    image = picture(plot.visits(env, result, ax, where=([0, 0], [4, 16])))
    assert np.argwhere(image == 2).tolist() == [[1, 8], [1, 24], [1, 40]]
    assert np.isnan(image[:, 48:]).all() and ax.images[-1].get_extent() == [0, 4, 0, 16]
    with pytest.raises(ValueError, match="optimum is not known"):
        plot.policy(env, ax)


def test_a_finite_problem_is_drawn_where_its_states_are_said_to_be(env, ax):
    where = np.array([(1, 2), (0, 0), (0, 1), (1, 0), (1, 1), (0, 2)])
    np.testing.assert_allclose(
        picture(plot.values(env, ax, where=where))[*where.T], jaxssp.solve(env).values
    )
    np.testing.assert_array_equal(
        picture(plot.policy(env, ax, where=where))[*where.T], jaxssp.solve(env).policy
    )


def test_a_path_on_a_track_runs_from_start_to_finish(ax):
    env = envs.racetrack("s     f", error_probability=0)
    agent, record = agents.make("optimal", env), jaxssp.Record(steps=20)
    result = jaxssp.run(env, agent, jax.random.key(0), 2, record=record)
    assert plot.track(env, result, ax).lines[0].get_xydata().tolist() == [
        [0, 0],
        [1, 0],
        [3, 0],
        [6, 0],
    ]
    assert ax.get_title() == "3 steps, 0 crashes"
