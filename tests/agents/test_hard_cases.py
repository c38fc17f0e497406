"""Small problems on which a learner that sizes its own bonus can go wrong for good."""

import warnings

import jax
import numpy as np
import pytest

import jaxssp
from jaxssp import agents, envs
from jaxssp._sweep import _stalls

AGENT = agents.lsvi_adaptive()


def sweep(env, seeds, episodes, agent=AGENT, **options):
    return jaxssp.sweep(env, agent, seeds, episodes, record=2, progress=False, **options)


@pytest.mark.slow
def test_a_sure_action_does_not_shut_out_a_better_random_one():
    """A taxi costs 5. A bus costs 1, and arrives with chance 1/4."""
    env = envs.from_arrays([[[0, 1], [0.75, 0.25]]], [[5, 1]], layout="SAS", features=[np.eye(2)])
    half, whole = sweep(env, 512, 20_000).pseudo_regret.T
    assert whole.mean() < 60 and np.count_nonzero(whole - half > 5000) <= 1


def river():
    """Drifting back is free, and swimming on costs 1 and often fails."""
    moves, states = np.zeros((6, 2, 7)), np.arange(6)
    moves[states, 0, np.maximum(states - 1, 0)] = 1
    for shift, chance in (1, 0.35), (0, 0.6), (-1, 0.05):
        moves[states, 1, np.maximum(states + shift, 0)] += chance
    return envs.from_arrays(moves, np.tile([0, 1], (6, 1)), layout="SAS")


def waiting():
    return envs.from_arrays([[[1, 0], [0.75, 0.25]]], [[0, 1]], layout="SAS")


@pytest.mark.parametrize("problem", [waiting, river])
@pytest.mark.slow
def test_it_does_not_linger_where_that_is_free(problem):
    env = problem()
    result, best = sweep(env, 16, 1000), jaxssp.solve(env).initial_value
    assert np.diff(result.cost).mean() / 500 == pytest.approx(best, rel=0.03)
    assert result.steps.max() < 2 * 1000 * best


def cheap_wait(states, cost):
    """Waiting stays. Trying costs 2, and reaches the goal with chance 0.1 or else any state."""
    moves = np.zeros((states, 2, states + 1))
    moves[:, 0], moves[:, 1] = np.eye(states, states + 1), [0.9 / states] * states + [0.1]
    return envs.from_arrays(moves, np.tile([cost, 2], (states, 1)), layout="SAS")


@pytest.mark.slow
def test_a_cheap_wait_does_not_hold_it_on_a_table():
    for cost in 0, 0.001, 0.01, 0.1, 1:
        result = sweep(cheap_wait(5, cost), 8, 100, max_steps=100_000)
        assert not result.status.any() and result.pseudo_regret.max() < 500


@pytest.mark.parametrize("engine", ["jax", "fused"])
@pytest.mark.slow
def test_a_cheap_wait_does_not_outrun_a_few_backups(engine):
    """Plans that come only as the data grow would leave it waiting for millions of steps."""
    env = envs.with_features(cheap_wait(1, 0.01), np.ones((1, 1)))
    result = sweep(env, 8, 100, max_steps=100_000, engine=engine)
    assert not result.status.any() and result.pseudo_regret[:, -1].mean() < 500


@pytest.mark.slow
def test_on_a_table_an_exit_whose_first_prices_were_high_is_tried_again():
    """One exit costs 0.5. The other costs 0 or 0.8, so a seed that gave it up adds 250."""

    def toss(key, mean):
        return jax.numpy.where(mean < 0.45, 2 * mean * jax.random.bernoulli(key), mean)

    env = envs.with_cost_noise(envs.from_arrays([[[0, 1]] * 2], [[0.5, 0.4]], layout="SAS"), toss)
    assert np.diff(sweep(env, 64, 5000).pseudo_regret).max() < 100


@pytest.mark.parametrize("planner", ["auto", "replay"])
@pytest.mark.slow
def test_a_cost_that_was_paid_once_does_not_set_the_unit_for_good(planner):
    """Pay 3 to finish, or pay 1 and then choose between 1 and 1,000."""
    moves = [[[0, 0, 1], [0, 1, 0]], [[0, 0, 1], [0, 0, 1]]]
    env = envs.from_arrays(moves, [[3, 1], [1, 1000]], layout="SAS")
    assert sweep(env, 1, 20_000, AGENT.replace(planner=planner)).pseudo_regret[0, -1] < 3 * 1012


def walk(features):
    moves, states = np.zeros((20, 2, 21)), np.arange(20)
    for action, step in enumerate((-1, 1)):
        moves[states, action, np.maximum(states + step, 0)] += 0.9
        moves[states, action, np.maximum(states - step, 0)] += 0.1
    return envs.with_features(envs.from_arrays(moves, 1.0, layout="SAS"), features)


POWERS = np.arange(1.0, 21)[:, None] ** np.arange(3)


@pytest.mark.slow
def test_features_of_unequal_sizes_are_warned_of_with_a_remedy_that_works():
    with pytest.warns(UserWarning, match="feature 2 reaches 400 .* divide each feature"):
        agents.make("lsvi-adaptive", walk(POWERS))
    with warnings.catch_warnings(action="error"):
        result = sweep(walk(POWERS / POWERS.max(axis=0)), 16, 500)
    assert np.diff(result.cost).mean() / 250 == pytest.approx(24.84, rel=0.03)


@pytest.mark.parametrize("name", ["mountain-car", "acrobot", "puddle-world", "pendulum"])
@pytest.mark.parametrize("features", ["radial", "fourier"])
@pytest.mark.slow
def test_the_usual_features_are_not_warned_of(name, features):
    with warnings.catch_warnings(action="error"):
        agents.make("lsvi-adaptive", envs.make(name, features=features))


@pytest.mark.filterwarnings("ignore:.*seeds failed")
@pytest.mark.slow
def test_a_stall_is_warned_of_once_and_long_before_the_step_limit():
    with pytest.warns(UserWarning) as said:
        sweep(waiting(), 4, 10, agents.sarsa(), tile_width=2, max_steps=10 * _stalls.LEAST_STEPS)
    (message,) = [str(w.message) for w in said if w.category is UserWarning]
    assert "may have stalled" in message and "give each step a cost" in message
    assert int(message.split(" for ")[1].split()[0].replace(",", "")) < 10 * _stalls.LEAST_STEPS


@pytest.mark.filterwarnings("ignore:.*seeds failed")
@pytest.mark.slow
def test_the_advice_on_a_stall_mends_it():
    car, told = envs.mountain_car(side=4), {"b_star": 200, "horizon": 400, "replan": "doubling"}
    eager = agents.lsvi_ucb(**told, merge_radius=0.1, bonus_scale=30)
    with pytest.warns(UserWarning, match="try bonus_scale=0.01"):
        sweep(car, 1, 30, eager, max_steps=150_000)
    assert not sweep(car, 1, 30, eager.replace(bonus_scale=0.01), max_steps=40_000).status.any()
    with pytest.warns(UserWarning, match="too coarse"):
        sweep(envs.pendulum("tiles", 1, tilings=1), 1, 200, agents.sarsa(), max_steps=100_000)
