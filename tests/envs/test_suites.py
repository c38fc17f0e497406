"""NAVIX, XLand-MiniGrid and Jumanji, each beside the real package."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxssp
from jaxssp import agents, envs

pytestmark = pytest.mark.slow
KEY = jax.random.key(0)


@pytest.fixture
def navix():
    return pytest.importorskip("navix")


@pytest.fixture
def xminigrid():
    return pytest.importorskip("xminigrid")


@pytest.fixture
def jumanji():
    return pytest.importorskip("jumanji")


def walk(env, steps):
    """Random available actions, as a list of steps with NumPy arrays."""
    record = jaxssp.Record(1, steps)
    result = jaxssp.run(env, agents.uniform(), KEY, steps, max_steps=steps, record=record)
    path = jax.device_get(result.trajectory)
    assert path.valid.all()
    return [jax.tree.map(lambda x, t=t: x[t], path) for t in range(steps)]


def compare(env, real_step, steps=400):
    """Follow a walk with the real package, which keeps its own state from each start on.

    `real_step(inner, action)` gives the inner state, the observation, the cost, and "goal",
    "failure", "time-out" or None. Returns how often each of those came.
    """
    seen, inner = dict.fromkeys(["goal", "failure", "time-out", None], 0), None
    for step in walk(env, steps):
        inner = step.state["inner"] if inner is None else inner
        inner, observation, cost, end = real_step(inner, step.action)
        seen[end] += 1
        assert step.at_goal == (end == "goal") and step.cost == pytest.approx(cost)
        if end in ("goal", None):
            jax.tree.map(np.testing.assert_allclose, step.next_state["observation"], observation)
        else:
            assert clock_of(step.next_state["inner"]) == 0
        inner = None if end else inner
    return seen


def clock_of(inner):
    if hasattr(inner, "step_count"):
        return inner.step_count
    return inner.t if hasattr(inner, "t") else inner.state.step_num


@pytest.mark.parametrize(
    "name, ends",
    [
        ("Empty-Random-5x5", {"goal", "time-out"}),
        ("LavaGapS5", {"failure", "time-out"}),
        ("Dynamic-Obstacles-5x5", {"failure"}),
        ("Fetch-5x5-N2", {"goal", "failure"}),
    ],
)
def test_navix_step_for_step(navix, name, ends):
    theirs = navix.make(f"Navix-{name}-v0", max_steps=25)
    step = jax.jit(theirs.step)

    def real_step(before, action):
        after = step(before, action)
        end = [None, "time-out", "goal" if after.reward > 0 else "failure"][after.step_type]
        return after, after.observation, 1 + 5 * (end in ("failure", "time-out")), end

    seen = compare(envs.from_navix(theirs, on_time_out="fail", failure_cost=5), real_step)
    assert all(seen[end] for end in ends), seen


@pytest.mark.parametrize(
    "name, ends",
    [
        ("EmptyRandom-5x5", {"goal", "time-out"}),
        ("DoorKey-5x5", {"time-out"}),
        ("MemoryS8", {"goal", "failure"}),
    ],
)
def test_xminigrid_step_for_step(xminigrid, name, ends):
    theirs, params = xminigrid.make(f"MiniGrid-{name}")
    params = params.replace(max_steps=30 if "5x5" in name else 3000)
    step = jax.jit(lambda before, action: theirs.step(params, before, action))

    def real_step(before, action):
        after, end = step(before, action), None
        if after.last():
            end = "time-out" if after.discount else "goal" if after.reward > 0 else "failure"
        return after, after.observation, 1, end

    env = envs.from_xminigrid(theirs, params, on_time_out="fail")
    seen = compare(env, real_step, 400 if "5x5" in name else 3000)
    assert all(seen[end] for end in ends), seen


def small(name, **options):
    from jumanji import environments
    from jumanji.environments.logic import rubiks_cube, sliding_tile_puzzle
    from jumanji.environments.routing import maze, sokoban, tsp

    generator = {
        "Maze": lambda: maze.generator.RandomGenerator(5, 5),
        "SlidingTilePuzzle": lambda: sliding_tile_puzzle.generator.RandomWalkGenerator(2, 5),
        "RubiksCube": lambda: rubiks_cube.generator.ScramblingGenerator(2, 1),
        "Sokoban": sokoban.generator.SimpleSolveGenerator,
        "TSP": lambda: tsp.generator.UniformGenerator(5),
    }[name]()
    return getattr(environments, name)(generator=generator, **options)


@pytest.mark.parametrize("name", ["Maze", "SlidingTilePuzzle", "RubiksCube"])
def test_jumanji_step_for_step(jumanji, name):
    from jumanji.environments.logic.rubiks_cube.utils import is_solved

    theirs = small(name, time_limit=6)
    step, sizes = jax.jit(theirs.step), np.ravel(theirs.action_spec.num_values)
    actions = np.reshape(
        list(itertools.product(*map(range, sizes))), (-1, *theirs.action_spec.shape)
    )
    has_won = {
        "Maze": lambda state: state.agent_position == state.target_position,
        "SlidingTilePuzzle": lambda state: (state.puzzle == theirs.solved_puzzle).all(),
        "RubiksCube": lambda state: is_solved(state.cube),
    }[name]

    def real_step(state, action):
        assert name != "Maze" or state.action_mask[action]
        state, after = step(jax.tree.map(jnp.asarray, state), actions[action])
        observation = after.observation
        if state.step_count == 6:  # The adapter's clock stops one short of the limit.
            observation = observation._replace(step_count=5)
        return (
            state,
            observation,
            1,
            "goal" if has_won(state) else "time-out" * bool(after.last()) or None,
        )

    seen = compare(envs.from_jumanji(theirs, on_time_out="fail"), real_step)
    assert seen["goal"] and seen["time-out"], seen


def test_a_tour_keeps_its_mask_and_costs_its_length(jumanji):
    env = envs.from_jumanji(small("TSP"))
    steps = walk(env, 20)
    for first in range(0, 20, 5):
        tour = steps[first : first + 5]
        order = [int(step.action) for step in tour]
        assert sorted(order) == [0, 1, 2, 3, 4] and tour[-1].at_goal
        assert env.action_mask(tour[2].state).tolist() == [a not in order[:2] for a in range(5)]
        cities = tour[0].state["inner"].coordinates[order]
        length = np.linalg.norm(cities - np.roll(cities, 1, axis=0), axis=1).sum()
        assert sum(step.cost for step in tour) == pytest.approx(length, rel=1e-5)
    other = envs.with_features(env, lambda seen: seen.coordinates.ravel())
    assert not other.action_mask(steps[1].state)[steps[0].action]


def played(env, actions):
    """The total cost, the last state, and whether the episode has ended."""
    state, total, step = env.reset(KEY), 0, jax.jit(env.step)
    for action in actions:
        state, cost, at_goal = step(KEY, state, action)
        total += cost
    return float(total), state, bool(at_goal)


def test_navix_has_no_time_limit_and_a_late_goal_counts_under_a_penalty(navix):
    turn, forward = 1, 2
    theirs = navix.make("Navix-Empty-5x5-v0", max_steps=3, penalty_coeff=5.0)
    actions = [turn] * 8 + [forward] * 2 + [turn] + [forward] * 2
    env = envs.from_navix(theirs)
    assert not played(env, actions[:-1])[2]
    assert played(env, actions)[::2] == (13, True)
    shaped = navix.rewards.compose(navix.rewards.time_cost, navix.rewards.wall_hit_cost)
    env = envs.from_navix(theirs.replace(reward_fn=shaped, penalty_coeff=0.0), cost=jnp.negative)
    assert played(env, actions)[::2] == (pytest.approx(0.13), True)


def test_lava_ends_an_episode_only_at_a_price(navix):
    lava = navix.make("Navix-LavaGapS5-v0")
    with pytest.raises(ValueError, match=r"as good as the goal.*failure_cost"):
        envs.from_navix(lava, on_failure="end")
    ends = [
        s for s in walk(envs.from_navix(lava, on_failure="end", failure_cost=50), 600) if s.at_goal
    ]
    assert 51 in {int(step.cost) for step in ends}
    assert all(step.cost == (1 if step.next_state["inner"].reward > 0 else 51) for step in ends)
    with pytest.raises(ValueError, match=r"goal is not known: pass goal="):
        envs.from_navix(navix.make("Navix-Playground-v0"))


def test_xminigrid_has_no_time_limit_and_a_late_goal_counts(xminigrid):
    forward, turn = 0, 1
    theirs, params = xminigrid.make("MiniGrid-Empty-5x5")
    env = envs.from_xminigrid(theirs, params.replace(max_steps=3), features=lambda seen: seen)
    actions = [turn] * 8 + [forward] * 2 + [turn] + [forward] * 2
    assert not played(env, actions[:-1])[2]
    total, state, at_goal = played(env, actions)
    assert (total, at_goal) == (13, True)
    np.testing.assert_array_equal(env.features(state)[0, :98], state["observation"].ravel())
    assert "a failure restarts; no time limit" in repr(env)
    jaxssp.check_env(env, steps=50)


def test_xminigrid_needs_a_goal_and_times_out_under_rules(xminigrid):
    from xminigrid.core import goals, rules
    from xminigrid.types import RuleSet
    from xminigrid.wrappers import DirectionObservationWrapper, GymAutoResetWrapper

    theirs, params = xminigrid.make("XLand-MiniGrid-R1-9x9")
    with pytest.raises(ValueError, match=r"no goal: pass params\.replace\(ruleset"):
        envs.from_xminigrid(theirs, params)
    ball, key = jnp.uint8([3, 1]), jnp.uint8([7, 5])
    rule = rules.AgentHoldRule(tile=ball, prod_tile=key).encode()
    params = params.replace(
        ruleset=RuleSet(goals.AgentHoldGoal(key).encode(), rule[None], ball[None])
    )
    env = envs.from_xminigrid(DirectionObservationWrapper(theirs), params)
    assert "a time-out is a failure" in repr(env) and env.dim == 6 * (5 * 5 * 2 + 4)
    with pytest.raises(TypeError, match="GymAutoResetWrapper hides"):
        envs.from_xminigrid(DirectionObservationWrapper(GymAutoResetWrapper(theirs)), params)
    with pytest.raises(TypeError, match=r"from_xminigrid\(\*xminigrid"):
        envs.from_xminigrid((theirs, params))


def test_a_maze_has_no_time_limit_and_its_features_no_clock(jumanji):
    env = envs.from_jumanji(small("Maze", time_limit=3))
    steps = walk(env, 2000)
    lengths = np.diff(np.flatnonzero([step.at_goal for step in steps]))
    assert lengths.max() > 3
    for step in steps:
        inner = step.next_state["inner"]
        assert step.at_goal == (inner.agent_position == inner.target_position)
    state = steps[0].state
    later = state | {"observation": state["observation"]._replace(step_count=np.int32(2))}
    np.testing.assert_array_equal(env.features(later), env.features(state))
    assert env.dim == 4 * (2 + 2 + 25 + 4)
    assert "a time-out is a failure" in repr(envs.from_jumanji(small("Sokoban")))


def test_a_snake_that_dies_has_failed(jumanji):
    snake = jumanji.environments.Snake(num_rows=4, num_cols=4)
    with pytest.raises(ValueError, match=r"goal of Snake is not known.*pass goal="):
        envs.from_jumanji(snake)
    env = envs.from_jumanji(snake, goal=lambda seen, reward: reward > 0)
    assert all(s.at_goal == (s.next_state["inner"].length == 2) for s in walk(env, 100))
    state = env.reset(KEY)
    state["inner"] = dataclasses.replace(state["inner"], action_mask=jnp.zeros(4, bool))
    state, _, at_goal = env.step(KEY, state, 0)
    assert not at_goal and state["inner"].step_count == 0


@pytest.mark.parametrize(
    "name, message",
    [
        ("Cleaner-v0", "several agents"),
        ("MultiCVRP-v0", "discrete actions"),
        ("FlatPack-v0", "8,100 actions"),
    ],
)
def test_what_jumanji_cannot_give_is_refused(jumanji, name, message):
    with pytest.raises(ValueError, match=message):
        envs.from_jumanji(jumanji.make(name), goal="end")
