"""States that hold large whole numbers or PRNG keys, in a driver and in Gymnasium."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import jaxssp
from jaxssp import agents, envs
from jaxssp._core._tree import pytree

ODD = 2**24 + 1  # The first whole number that float32 lacks.


@pytree
class Keeper(agents.Agent):
    """Keeps the latest state, next state and upcoming state, in the types of `like`."""

    like: object

    def init(self, space):
        return (self.like,) * 3

    def plan(self, space, memory, key, state):
        return memory

    def act(self, space, memory, key, state):
        return jnp.int32(0)

    def observe(self, space, memory, step):
        states = step.state, step.next_state, step.upcoming
        return jax.tree.map(lambda new, old: new.astype(old.dtype), states, memory), False


def parity(state):
    return jnp.where(jnp.ravel(jax.tree.leaves(state)[0])[0] % 2 == jnp.arange(2), 1.0, 0.0)


def driver_of(example, like=None):
    agent = agents.uniform() if like is None else Keeper(like)
    return jaxssp.Driver(agent, envs.make_space(1, state=example, features=parity))


def walk(start, step=1):
    """A problem that begins at `start`, and adds `step` to each of the state's numbers."""
    return envs.from_functions(
        features=parity,
        sample=lambda key, state, action: jax.tree.map(lambda x: x + step, state),
        cost=lambda state, action: 1.0,
        is_goal=lambda state: False,
        reset=lambda key: start,
        num_actions=1,
    )


@pytest.mark.parametrize(
    "example, state, number",
    [
        (np.int64(5), np.int64(2**32 + 5), 2**32 + 5),
        (5, 2**32 + 5, 2**32 + 5),
        (5, -(2**31) - 1, -(2**31) - 1),
        (5, 2**70, 2**70),
        (np.uint64(5), np.uint64(2**63 + 5), 2**63 + 5),
        ([5, 0], [-1, 2**63 + 5], 2**63 + 5),
        ({"a": 5, "b": (0.5, 5)}, {"a": 5, "b": (0.5, 2**32 + 5)}, 2**32 + 5),
        (5.0, ODD, ODD),
        (5.0, jnp.int32(ODD), ODD),
        (5.0, np.int64(2**60 + 1), 2**60 + 1),
        ([5.0, 0.5], [ODD, 0.5], ODD),
    ],
)
def test_a_whole_number_that_a_cast_would_change_is_refused(example, state, number):
    for call in (
        lambda driver: driver.act(state),
        lambda driver: driver.q_values(state),
        lambda driver: driver.policy([example, state]),
        lambda driver: driver.observe(example, 0, 1, state, False),
        lambda driver: driver.fit([example, state], [0, 0], [1, 1], None, [1, 1]),
    ):
        with pytest.raises(ValueError, match=f"state holds the whole number {number}, .*from 0"):
            call(driver_of(example))


def test_a_problem_of_floats_refuses_them_too():
    with pytest.raises(ValueError, match=f"{ODD}, which float32 would change"):
        jaxssp.Driver(agents.uniform(), walk(0.0)).act(ODD)


@pytest.mark.parametrize("state", [2**32 + 5, np.array([2**32 + 5]), {"a": [ODD, 0.5]}, 2**70])
def test_so_does_make_space(state):
    with pytest.raises(ValueError, match="state holds the whole number"):
        driver_of(state)


@pytest.mark.parametrize(
    "example, state, wide",
    [(0, 2**31 - 2, False), (np.uint32(0), 2**32 - 2, False), (0, 2**60 + 5, True)],
)
def test_whole_numbers_that_fit_arrive_as_they_are(example, state, wide):
    with jax.enable_x64(wide):
        driver = driver_of(example, like=jnp.asarray(example))
        driver.act(example)
        driver.observe(state, 0, 1, state + 1, False)
        assert [int(kept) for kept in driver.memory] == [state, state + 1, state + 1]


def test_64_bits_do_not_excuse_a_cast():
    large = 2**53 + 1
    with jax.enable_x64(True):
        for example, states in (0.0, [large]), (0, [large, 1.0]), (0, [np.uint64(large), 1]):
            with pytest.raises(ValueError, match=f"{large}, which float64 would change"):
                driver_of(example).policy([example, *states])


def test_a_column_may_hold_an_array_for_each_step():
    column = np.empty(2, object)
    column[:] = np.array([1, 2]), np.array([ODD, 4])
    driver = driver_of([0, 0], like=jnp.zeros(2, int))
    driver.fit(column, [0, 0], [1, 1], None, [1, 1])
    assert driver.memory[0].tolist() == [ODD, 4]
    with pytest.raises(ValueError, match=f"{ODD}, which float32 would change"):
        driver_of([0.0, 0.0]).policy(column)


def test_ids_stay_apart_where_a_data_frame_has_made_floats_of_them():
    driver = driver_of(0, like=jnp.int32(0))
    driver.fit(np.array([1, ODD]), [0, 0], [1, 1], np.array([np.nan, ODD + 2]), [True, False])
    assert [int(kept) for kept in driver.memory] == [ODD, ODD + 2, ODD + 2]


def test_whole_floats_are_refused_once_two_become_one():
    driver = driver_of([0.0, 0.0])
    assert driver.act([float(ODD), 0.5]) == driver.act([float(ODD), ODD - 1.0]) == 0
    with pytest.raises(ValueError, match=f"holds {ODD - 1}, .* from the earlier {ODD}"):
        driver.act([ODD - 1.0, 0.5])
    with pytest.raises(ValueError, match="float32 cannot tell"):
        driver_of(0.0).policy(np.array([2.0**32 + 5, 2.0**32 + 6]))


def test_ordinary_floats_may_be_rounded():
    measured = np.random.default_rng(0).uniform(1e15, 1.00001e15, 1000)
    for states in [1.496e11, 1e30, 1.00000001e30], measured, np.float32([ODD, ODD - 1]):
        assert len(driver_of(0.0).policy(states)) == len(states)


def keyed(place):
    return {"place": place, "rng": jax.random.key(place)}


def keyed_problem():
    """Action 1 costs 1 and action 0 costs 3. Either leads from place 0 to 1, and on to the goal."""
    return envs.from_functions(
        features=parity,
        sample=lambda key, s, a: {"place": s["place"] + 1, "rng": jax.random.split(s["rng"])[0]},
        cost=lambda state, action: 3.0 - 2 * action,
        is_goal=lambda state: state["place"] == 2,
        reset=lambda key: {"place": 0, "rng": key},
        num_actions=2,
    )


KEYS = jax.random.split(jax.random.key(7), 3)


@pytest.mark.parametrize(
    "state, batch",
    [
        (lambda i: {"n": i, "rng": KEYS[i]}, list),
        (lambda i: (i, KEYS[i]), list),
        (lambda i: (i, [KEYS[i], KEYS[0]]), list),
        (lambda i: (i, KEYS[i]), lambda states: jax.tree.map(lambda *x: jnp.stack(x), *states)),
        (lambda i: {"n": i, "rng": KEYS[i]}, lambda states: jax.tree.map(lambda *x: x, *states)),
    ],
)
def test_keys_arrive_as_they_are(state, batch):
    def arrays(state):
        return jax.tree.map(jnp.asarray, state, is_leaf=lambda part: isinstance(part, list))

    def has_kept(*places):
        kept = driver.memory, tuple(arrays(state(place)) for place in places)
        return jax.tree.all(jax.tree.map(lambda a, b: (a == b).all(), *kept))

    driver = driver_of(state(0), like=arrays(state(0)))
    states, following = (batch(list(map(state, places))) for places in ([2, 0, 1], [0, 1, 2]))
    driver.fit(states, [0] * 3, [1] * 3, following, [0, 1, 0])
    assert has_kept(1, 2, 2)
    driver.observe(state(2), 0, 1, None, True)
    driver.act(state(0))
    assert has_kept(2, 2, 0)


def test_numbers_are_not_taken_for_a_key():
    driver = jaxssp.Driver(agents.uniform(), keyed_problem())
    with pytest.raises(ValueError, match=r"must hold PRNG keys.*wrap_key_data"):
        driver.act({"place": 0, "rng": 5})


@pytest.mark.parametrize("has_problem", [True, False])
@pytest.mark.slow
def test_an_agent_learns_from_states_with_keys(has_problem):
    env = keyed_problem()
    space = env if has_problem else envs.make_space(2, state=keyed(0), features=parity)
    driver = jaxssp.Driver(agents.lsvi_ucb(b_star=9.0, horizon=8, bonus_scale=0.0), space)
    record = jaxssp.Record(steps=400)  # A run's keys are of another kind than `jax.random.key`'s.
    log = jaxssp.run(env, agents.uniform(), jax.random.key(0), 200, record=record).trajectory
    driver.fit(log.state, log.action, log.cost, log.next_state, log.at_goal)
    driver.observe(keyed(0), driver.act(keyed(0)), 1.0, keyed(1), False)
    assert driver.policy([keyed(0), keyed(1)]).tolist() == [1, 1]
    assert driver.q_values(keyed(0)) == pytest.approx([4, 2], rel=0.05)


@pytest.mark.filterwarnings("ignore:.*Box observation space")
def test_gymnasium_observes_a_state_without_its_key():
    adapter = envs.to_gymnasium(keyed_problem())
    check_env(adapter, skip_render_check=True)
    first = adapter.reset(seed=0)[0]
    assert first.tolist() == [0] and first.dtype == np.float32
    steps = [adapter.step(action) for action in (0, 1)]
    assert [(seen.tolist(), *rest) for seen, *rest, _, _ in steps] == [([1], -3, 0), ([2], -1, 1)]


def test_gymnasium_observes_large_whole_numbers_exactly_or_not_at_all():
    start = {"a": jnp.int32(-ODD), "b": jnp.uint32(2**32 - 1), "c": 0.5}
    adapter = envs.to_gymnasium(walk(start))
    seen = adapter.reset(seed=0)[0]
    assert seen.tolist() == [-ODD, 2**32 - 1, 0.5] and seen in adapter.observation_space
    narrow, wide = (envs.to_gymnasium(walk(0, ODD), dtype=dtype) for dtype in (None, "float64"))
    assert narrow.reset()[0] == wide.reset()[0] == 0 and wide.step(0)[0] == ODD
    with pytest.raises(ValueError, match=f"{ODD}, .*dtype='float64'"):
        narrow.step(0)
