"""The goals and the failures of gymnax's environments."""

import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxssp
from jaxssp import envs

gymnax = pytest.importorskip("gymnax")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

KEY = jax.random.key(0)
LAKE = "SFFFFHFHFFFHHFFG"


def solved_lake(restarts, failure_cost):
    """The 4×4 lake's optimal cost and policy at unit steps, by value iteration."""
    values, moves = np.zeros(16), [(0, -1), (1, 0), (0, 1), (-1, 0)]
    rows, columns = np.divmod(np.arange(16), 4)
    landing = np.array([4 * (rows + i).clip(0, 3) + (columns + j).clip(0, 3) for i, j in moves])
    tiles = np.array(list(LAKE))
    for _ in range(3000):
        after = np.where(tiles == "H", failure_cost + restarts * values[0], values)
        by_direction = np.where(tiles == "G", 0, after)[landing]
        q_values = 1 + sum(np.roll(by_direction, turn, axis=0) for turn in (-1, 0, 1)) / 3
        values = q_values.min(axis=0)
    return values[0], q_values.argmin(axis=0)


def episode_costs(env, policy, episodes=4000):
    def episode(key):
        def step(carry):
            key, state, total = carry
            key, now = jax.random.split(key)
            state, cost, _ = env.step(now, state, jnp.asarray(policy)[state["observation"]])
            return key, state, total + cost

        return jax.lax.while_loop(lambda c: ~c[1]["ended"], step, (key, env.reset(key), 0.0))[2]

    return np.asarray(jax.jit(jax.vmap(episode))(jax.random.split(KEY, episodes)))


@pytest.mark.slow
def test_a_lakes_holes_restart_or_cost_what_is_said():
    lake = gymnax.make("FrozenLake-misc")
    assert solved_lake(True, 0)[0] == pytest.approx(55.636, abs=1e-3)
    for options in (
        {"on_failure": "restart"},
        {"on_failure": "end", "failure_cost": 100},
        {"on_failure": "restart", "failure_cost": 9, "goal": lambda seen, reward: reward > 0},
    ):
        best, policy = solved_lake(
            options["on_failure"] == "restart", options.get("failure_cost", 0)
        )
        env = envs.from_gymnax(*lake, cost=1.0, **options)
        paid = episode_costs(env, policy)
        assert abs(paid.mean() - best) < 4 * paid.std() / len(paid) ** 0.5
    assert env.dim == 16 * 4
    jaxssp.check_env(env, steps=100)


@pytest.mark.parametrize(
    "made", [{}, {"map_name": "8x8"}, {"reward_schedule": (1, 1, 1)}, {"desc": ["SHFG", "HHHH"]}]
)
@pytest.mark.slow
def test_no_lake_is_read_in_silence(made):
    lake = gymnax.make("FrozenLake-misc", **made)
    with pytest.raises(ValueError, match=r"holes.*on_failure='restart'"):
        envs.from_gymnax(*lake, cost=1.0)
    with pytest.raises(ValueError, match=r"negative cost.*cost=1\.0"):
        envs.from_gymnax(*lake, on_failure="restart")


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Place:
    cell: jax.Array
    time: jax.Array
    replace = dataclasses.replace


@dataclasses.dataclass(frozen=True)
class Corridor:
    """It starts in cell 0, and ends in cell `left` or `right`, or when its clock says so."""

    left: int
    right: int
    rewards: tuple[float, float, float]  # Of the left end, of a step, and of the right end.
    clock: int = 2**31 - 1
    default_params = None

    def action_space(self, params):
        return types.SimpleNamespace(n=2)

    def observation_space(self, params):
        return types.SimpleNamespace(low=self.left, high=self.right, shape=())

    def reset_env(self, key, params):
        return jnp.int32(0), Place(jnp.int32(0), jnp.int32(0))

    def step_env(self, key, state, action, params):
        cell, time = state.cell + 2 * action - 1, state.time + 1
        kind = 1 + (cell == self.right).astype(int) - (cell == self.left)
        ended = (kind != 1) | (time >= self.clock)
        return cell, Place(cell, time), jnp.array(self.rewards, float)[kind], ended, {}


def walked(env, actions):
    """The costs, and whether the episode has ended."""
    state, costs = env.reset(KEY), []
    for action in actions:
        state, cost, at_goal = env.step(KEY, state, jnp.int32(action))
        costs.append(float(cost))
    return costs, bool(at_goal)


@pytest.mark.parametrize(
    "corridor, message",
    [
        (Corridor(-1, 2, (-50, -1, -1)), "rewards from -50 to -1"),
        (Corridor(-1, 2000, (-50, -1, -1)), "reward -50, less than any step"),
        (Corridor(-1, 2000, (0, 0, 1)), "do not favour the ends"),
        (Corridor(-9, 9, (-1, -1, -1), clock=30), "a clock"),
        (Corridor(-1, 2, (-1, -1, -1), clock=5000), "a clock"),
    ],
)
@pytest.mark.slow
def test_ends_that_may_be_no_goals_are_not_counted_as_such(corridor, message):
    with pytest.raises(ValueError, match=f"{message}.*pass goal=f.*goal='end'"):
        envs.from_gymnax(corridor, cost=1.0)


@pytest.mark.slow
def test_each_remedy_gives_the_problem_that_it_names():
    corridor = Corridor(-1, 2, (-50, -1, -1))

    def build(**options):
        return envs.from_gymnax(corridor, **options)

    def goal(cell, reward):
        return cell == 2

    with pytest.warns(UserWarning, match="seem to be failures"):
        assert walked(build(), [0]) == ([50], True)
    assert walked(build(cost=1.0, goal="end"), [0, 0]) == ([1, 0], True)
    ending = build(cost=1.0, goal=goal, on_failure="end", failure_cost=7)
    assert walked(ending, [0, 0]) == ([8, 0], True) and walked(ending, [1, 1]) == ([1, 1], True)
    again = build(goal=goal, on_failure="restart")
    assert walked(again, [0, 1]) == ([50, 1], False) and walked(again, [0, 1, 1])[1]
    sooner = build(cost=1.0, goal=lambda cell, reward: cell == 1, on_failure="restart")
    assert walked(sooner, [1]) == ([1], True)
    for options, message in [
        ({"goal": goal}, "pass on_failure="),
        ({"on_failure": "restart"}, "need goal="),
        ({"goal": lambda cell, reward: reward, "on_failure": "end"}, "one boolean"),
        ({"goal": 2}, "must be a function"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            build(cost=1.0, **options)


@pytest.mark.slow
def test_an_end_that_no_walk_meets_is_not_taken_for_the_goal():
    env = envs.from_gymnax(Corridor(-2000, 1, (-50, -1, -1)), cost=1.0)
    assert episode_costs(env, [1], 1).tolist() == [1]
    assert np.isnan(episode_costs(env, [0], 1)).all()
    with pytest.warns(UserWarning, match="met no end"):
        envs.from_gymnax(Corridor(-2000, 2000, (0, 0, 1)))


@pytest.mark.slow
def test_a_pole_that_falls_has_failed():
    pole, options = gymnax.make("CartPole-v1"), {"features": lambda seen: seen, "cost": 1.0}
    with pytest.raises(ValueError, match="seem to be failures"):
        envs.from_gymnax(*pole, **options)
    env = envs.from_gymnax(*pole, **options, goal=lambda seen, _: seen[0] > 1, on_failure="restart")
    state, step, times = env.reset(KEY), jax.jit(env.step), []
    for _ in range(40):
        state, _, at_goal = step(KEY, state, jnp.int32(0))
        times.append(int(state["inner"].time))
    assert not at_goal and times.count(0) >= 3


@pytest.mark.slow
def test_acrobot_is_read_with_the_features_that_are_advised():
    acrobot, params = gymnax.make("Acrobot-v1")
    with pytest.raises(ValueError, match=r"random_features\(low, high\)"):
        envs.from_gymnax(acrobot, params)
    box = acrobot.observation_space(params)
    env = envs.from_gymnax(acrobot, params, features=envs.random_features(box.low, box.high))
    agent = jaxssp.agents.make("lsvi-adaptive", env)
    half, whole = jaxssp.run(env, agent, jax.random.key(0), 60, record=2).cost
    assert (whole - half) / 30 < 200  # Random play takes about 2,000 steps.


def test_the_discounting_chain_observes_its_time_over_its_own_limit():
    chain = gymnax.make("DiscountingChain-bsuite")
    env = envs.from_gymnax(*chain, features=jnp.ravel, cost=1.0, goal="end")
    state, step = env.reset(KEY), jax.jit(env.step)
    for time in range(1, 103):
        state, _, at_goal = step(KEY, state, jnp.int32(3))
        assert state["observation"].tolist() == pytest.approx([3, time / 100]) and not at_goal


@dataclasses.dataclass(frozen=True)
class Limit:
    max_steps_in_episode: int = 4


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Adrift(Place):
    ended: jax.Array


class Drift(Corridor):
    """Everything reads the limit. The step also tests it, and keeps the answer in the state."""

    default_params = Limit()

    def reset_env(self, key, params):
        start = jnp.float32(1 / params.max_steps_in_episode)
        return start, Adrift(start, jnp.int32(0), jnp.bool_(False))

    def step_env(self, key, state, action, params):
        limit = params.max_steps_in_episode
        cell, time = state.cell + action / limit, state.time + 1
        ended = state.ended | (cell >= self.right) | (time >= limit) | (time >= self.clock)
        return cell, Adrift(cell, time, ended), -2 / limit, ended, {}


@pytest.mark.parametrize("right, clock, steps", [(0.75, 99, 2), (2, 99, 7), (9, 6, 6)])
@pytest.mark.slow
def test_a_limit_that_the_step_tests_ends_nothing_and_changes_nothing_else(right, clock, steps):
    env = envs.from_gymnax(Drift(0, right, (), clock), cost=jnp.negative, goal="end")
    assert env.reset(KEY)["observation"] == 0.25
    assert walked(env, [1] * (steps + 1)) == ([0.5] * steps + [0], True)


@pytest.mark.parametrize(
    "name", ["DiscountingChain-bsuite", "UmbrellaChain-bsuite", "MetaMaze-misc", "Breakout-MinAtar"]
)
@pytest.mark.slow
def test_steps_are_gymnaxs_own_before_and_after_the_limit(name):
    theirs, params = gymnax.make(name)
    params = params.replace(max_steps_in_episode=3)
    env = envs.from_gymnax(theirs, params, features=jnp.ravel, cost=1.0, goal="end")
    ours, own = jax.jit(env.step), jax.jit(lambda *given: theirs.step_env(*given, params))
    state, inner = env.reset(KEY), theirs.reset_env(KEY, params)[1]
    for key in jax.random.split(KEY, 12):
        action = jax.random.randint(key, (), 0, env.num_actions)
        state, _, at_goal = ours(key, state, action)
        observation, inner, _, ended, _ = own(key, inner, action)
        jax.tree.map(np.testing.assert_allclose, state["inner"], inner)
        np.testing.assert_allclose(state["observation"], observation)
        assert at_goal == ended
        if ended:
            break
    assert inner.time > 3


@pytest.mark.slow
def test_a_result_of_release_0_3_still_knows_its_problem():
    env = envs.from_gymnax(*gymnax.make("MountainCar-v0"))
    result = jaxssp.sweep(env, jaxssp.agents.uniform(), 1, 1, max_steps=10**6, keep_state=True)
    assert result.settings["hash_problem_data"].startswith("dbd22627d8174d2d")
