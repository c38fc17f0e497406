import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_same, random_factors, steps_of

import jaxssp
from jaxssp import agents, envs
from jaxssp._core._tree import pytree

KEY = jax.random.fold_in(jax.random.key(0), 0)


@pytree
class Scribe(agents.Agent):
    """Writes down each step's state, next state, upcoming state and cost, as rows of two."""

    def init(self, space):
        return jnp.zeros((4, 4, 2)), jnp.int32(0)

    def plan(self, space, memory, key, state):
        return memory

    def act(self, space, memory, key, state):
        return jnp.int32(0)

    def observe(self, space, memory, step):
        states = step.state, step.next_state, step.upcoming, step.cost
        rows = [jnp.resize(jnp.hstack(jax.tree.leaves(state)), 2) for state in states]
        return (memory[0].at[memory[1]].set(jnp.array(rows, float)), memory[1] + 1), False

    def status(self, memory):
        return jnp.where(memory[1] > 4, 100, 0)


def written(driver):
    """[field, step, 2]"""
    rows, count = driver.memory
    return np.swapaxes(rows[:count], 0, 1).tolist()


@pytest.mark.parametrize("name", ["lsvi-adaptive", "lsvi-ucb", "psrl", "horizon-free"])
@pytest.mark.slow
def test_a_driver_repeats_a_run_and_a_fit_repeats_the_driver(env, name):
    if name == "horizon-free":  # It plans again where an episode starts in a new place.
        env = envs.from_factors(*random_factors(0), initial=[0.9, 0.1, 0, 0, 0])
    agent = agents.make(name, env, 50)
    with jax.enable_x64(True):
        result = jaxssp.run(env, agent, KEY, 60, record=jaxssp.Record(steps=1000))
        live, logged, rows = jaxssp.Driver(agent, env), jaxssp.Driver(agent, env), []
        for s in steps_of(result.trajectory):
            rows.append([x.item() for x in (s.state, s.action, s.cost, s.next_state, s.at_goal)])
            assert live.act(rows[-1][0]) == s.action
            live.observe(*rows[-1])
            if s.at_goal:
                _ = live.memory  # A look between episodes must change nothing.
        logged.fit(*zip(*rows, strict=True))
        jax.tree.map(
            functools.partial(np.testing.assert_allclose, atol=1e-8), logged.memory, live.memory
        )
        assert live._current.plans == logged._current.plans == result.plans
        for counted, value in agent.diagnostics(live.memory).items():
            assert value == pytest.approx(float(result.diagnostics[counted]))


@pytest.mark.slow
def test_upcoming_is_where_the_next_action_is_taken():
    driver = jaxssp.Driver(Scribe(), envs.make_space(1, num_states=9))
    driver.observe(1, 0, np.array([1.0]), None, True)
    assert len(written(driver)[0]) == 1 and driver.policy([0]).tolist() == [0]
    driver.act(2)
    driver.observe(2, 0, jnp.float32(2), 3, False)  # A time-out follows.
    driver.fit([4, 5], [0, 0], [[3], [4]], [5, np.nan], [False, True])
    driver.act(6)
    states, following, upcoming, costs = np.array(written(driver))[..., 0].tolist()
    assert (states, following) == ([1, 2, 4, 5], [9, 3, 5, 9])
    assert (upcoming, costs) == ([2, 4, 5, 6], [1, 2, 3, 4])
    driver.observe(6, 0, 1, 7, False)
    for call in driver.policy, lambda: driver.act(7):
        with pytest.raises(RuntimeError, match="status 100"):
            call()


def flat(state):
    return jnp.hstack(jax.tree.leaves(state))


KINDS = {
    "array": lambda x, y: np.array([x, y]),
    "jax": lambda x, y: jnp.array([x, y]),
    "list": lambda x, y: [x, y],
    "tuple": lambda x, y: (x, y),
    "dict": lambda x, y: {"x": x, "y": np.array([y])},
}
POINTS = [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0], [7.0, 8.0]]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("column", [tuple, list])
def test_a_log_is_read_step_by_step_whatever_a_state_is(kind, count, column):
    states = [KINDS[kind](*point) for point in POINTS]
    log = [(states[t], 0, 1.0, states[t + 1], False) for t in range(count - 1)]
    log.append((states[count - 1], 0, 1.0, None, True))
    driver = jaxssp.Driver(Scribe(), envs.make_space(1, state=states[0], features=flat))
    driver.fit(*map(column, zip(*log, strict=True)))
    assert written(driver)[0] == POINTS[:count] and written(driver)[1][:-1] == POINTS[1:count]
    assert driver.policy(column(states[:3])).tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "kind, batch",
    [
        ("array", np.array),
        ("array", jnp.array),
        ("array", lambda points: np.array(points, object)),
        ("tuple", np.array),
        ("tuple", lambda points: tuple(np.array(points).T)),
        ("dict", lambda points: dict(zip("xy", np.array(points).T, strict=True))),
        ("dict", lambda points: dict(zip("xy", zip(*points, strict=True), strict=True))),
    ],
)
@pytest.mark.parametrize("count", [2, 3])
def test_a_log_may_come_as_arrays(kind, batch, count):
    state = KINDS[kind](0.0, 0.0)
    driver = jaxssp.Driver(Scribe(), envs.make_space(1, state=state, features=flat))
    driver.act(state)
    states, following, zeros = POINTS[:count], POINTS[1 : count + 1], jnp.zeros(count)
    driver.fit(batch(states), zeros, zeros + 1, batch(following), zeros > 0)
    assert written(driver)[:2] == [states, following]


def test_a_square_tuple_is_not_guessed_at():
    driver = jaxssp.Driver(Scribe(), envs.make_space(1, state=np.zeros(2), features=flat))
    states, rest = tuple(np.array(POINTS[:2])), ([0, 0], [1, 1], None, [True, True])
    with pytest.raises(ValueError, match="pass a list with a state for each step"):
        driver.fit(states, *rest)
    driver.fit(list(states), *rest)
    assert written(driver)[0] == POINTS[:2]


def test_a_simulator_may_write_over_its_state():
    driver = jaxssp.Driver(Scribe(), envs.make_space(1, state=np.zeros(2), features=flat))
    state = np.array(POINTS[0], np.float32)
    driver.observe(state, 0, 1.0, state + 2, False)
    state += 2
    assert written(driver)[:2] == [POINTS[:1], POINTS[1:2]]


def test_a_state_of_another_shape_is_refused():
    plain = jaxssp.Driver(Scribe(), envs.make_space(1, state=np.zeros(2)))
    car = jaxssp.Driver(Scribe(), envs.mountain_car(side=6))
    for call, message in [
        (lambda: plain.act([1, 2, 3]), r"shape \[3\].* the space has \[2\]"),
        (lambda: plain.act({"x": 1}), "features refuse"),
        (lambda: plain.observe([1, 2], 0, 1, [1], False), r"next_state has shape \[1\]"),
        (lambda: plain.observe([1, 2], 0, 1, [1, np.nan], False), "must be finite"),
        (lambda: plain.fit([[1, 2]], [0, 0], [1, 1], None, [1, 1]), "1 entries, and must have 2"),
        (lambda: plain.fit([[1, 2], [1]], [0, 0], [1, 1], None, [1, 1]), "of one shape"),
        (lambda: car.act(0.5), r"shape \[\], where .* have \[2\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert written(plain)[0] == [] and car.act((0.1, 0.0)) == 0


@pytest.mark.slow
def test_any_uint32_is_a_seed():
    space, seed = envs.make_space(1000, num_states=1), 2**32 - 1
    env = envs.from_arrays(np.tile([0, 1], (1, 1000, 1)), 1.0, layout="SAS")
    key = jax.random.fold_in(jax.random.key(np.uint32(seed)), 0)
    path = jaxssp.run(env, agents.uniform(), key, 1, record=jaxssp.Record(steps=1)).trajectory
    assert jaxssp.Driver(agents.uniform(), space, seed=seed).act(0) == path.action[0]
    with pytest.raises(ValueError, match="from 0 to 4,294,967,295"):
        jaxssp.Driver(agents.uniform(), space, seed=seed + 1)


@pytest.mark.slow
def test_q_values_are_fresh_and_disturb_nothing():
    agent = agents.lsvi_ucb(b_star=5.0, horizon=4, bonus_scale=0.0, replan="doubling")
    driver = jaxssp.Driver(agent, envs.make_space(2, num_states=3))
    for count in range(1, 6):
        driver.observe(0, 1, 3.0, 2, True)  # As in Gymnasium, the last state has a number.
        before = driver.memory
        np.testing.assert_allclose(driver.q_values(0), [0, 3 * count / (count + 1)], rtol=1e-6)
        assert_same(driver.memory, before)


@pytest.mark.slow
def test_features_may_be_computed_in_plain_python_and_a_buffer_grows():
    agent = agents.lsvi_ucb(b_star=9.0, horizon=8, bonus_scale=0.0, buffer_size=256)
    driver = jaxssp.Driver(agent, envs.make_space(1, state=[0.0, 0.0]))
    first, second = [1.0, 0.0], [0.0, 1.0]
    driver.fit([first, second] * 300, [0] * 600, [1, 2] * 300, [second] * 600, [0, 1] * 300)
    assert driver.q_values(first) == pytest.approx([3], rel=0.01)


@pytest.mark.parametrize(
    "step, message",
    [
        ((3, 0, 1.0, 0, False), "state must be from 0 to 2"),
        ((0, 0, 1.0, -1, False), "next_state must be from 0 to 2"),
        ((0, 0.5, 1.0, 0, False), "action must be"),
        ((1, 1, 1.0, 0, False), "its state lacks"),
        ((0, 0, -1.0, 0, False), "at least 0, not -1"),
        ((0, 0, np.array([1.0, 2.0]), 0, False), "cost must be one number"),
        ((0, 0, None, 0, False), "cost must be one number, not None"),
        ((0, 0, 1e300, 0, False), "finite in float32"),
        ((0, 0, 1.0, None, False), "next_state is None, but at_goal is false"),
        (((0, {}), 0, 1.0, 0, False), "state must be one number"),
    ],
)
def test_a_bad_step_is_refused_and_not_recorded(step, message):
    space = envs.make_space(2, num_states=3, action_mask=[[1, 1], [1, 0], [1, 1]])
    driver = jaxssp.Driver(agents.lsvi_adaptive(), space)
    before = driver.memory
    with pytest.raises(ValueError, match=message):
        driver.observe(*step)
    assert_same(driver.memory, before)
