"""A frozen policy knows what it was learned on: the names, the layout and the features."""

import dataclasses
import random
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from older_states import cube
from oracles import assert_same, suited

import jaxssp
from jaxssp import Status, agents, envs
from jaxssp.agents._catalog import BUILT_IN

KEY, STORED = jax.random.key(0), Path(__file__).parents[1] / "stored"
ROWS = ["home,bus,town,1,1", "home,taxi,work,1,9", "town,walk,work,1,1", "town,cab,work,1,7"]
slow = pytest.mark.slow


@pytest.fixture
def table(tmp_path):
    def load(rows, initial="home", goal="work"):
        path = tmp_path / "rows.csv"
        path.write_text("\n".join(["state,action,next_state,probability,cost", *rows]))
        return envs.load(path, initial=initial, goal=goal)

    return load


@pytest.fixture
def saved(tmp_path):
    def reloaded(env, name, episodes=30):
        agent = agents.make(name, env, episodes)
        memory = jaxssp.run(env, agent, KEY, episodes, record=1).agent_state if episodes else None
        agent.frozen(env.space, memory).save(tmp_path / "policy.npz")
        return agents.load_policy(tmp_path / "policy.npz")

    return reloaded


def untrained(env, agent=None):
    """A policy with arbitrary weights, at the cost of no run."""
    agent = agent or agents.sarsa()
    policy = agent.frozen(env.space, agent.init(env.space))
    weights = np.random.default_rng(0).random(policy.rule.weights.shape, np.float32)
    return dataclasses.replace(policy, rule=dataclasses.replace(policy.rule, weights=weights))


def by_name(env, array):
    """[S, A] numbers by the names of their state and action."""
    pairs = np.argwhere(np.asarray(env.space.mask))
    found = {(env.state_names[s], env.action_names[s, a]): float(array[s, a]) for s, a in pairs}
    return {names: value for names, value in found.items() if names[0] != "s5"}


def q_table(policy, env):
    return jax.vmap(lambda s: policy.q_values(env.space, None, s))(jnp.arange(env.num_states))


@pytest.mark.parametrize("name", ["optimal", pytest.param("lsvi-adaptive", marks=slow), "sarsa"])
def test_a_policy_acts_by_name_on_sorted_rows(table, saved, name):
    policy = saved(table(ROWS), name)
    for rows in sorted(ROWS), ROWS[::-1]:
        env = table(rows)
        assert jaxssp.evaluate(env, policy)[env.state_names.index("home")] == 2
    assert jax.jit(lambda env, p: jaxssp.run(env, p, KEY, 3, record=1).cost)(env, policy) == 6
    assert env.action_names[0, jaxssp.Driver(policy, env).act(0)] == "walk"


@pytest.mark.parametrize("features", ["one-hot", "of states", "of pairs"])
@slow
def test_q_values_follow_their_names_in_any_order(table, features):
    rng = random.Random(features)
    rows = [f"s{s},{a},s{s + 1},1,1" for s in range(5) for a in "abc"]
    rows = [row for row in rows if row != rows[4]]

    def build(rows):
        env = table(rows, "s0", "s5")
        states = np.array([int(name[1]) for name in env.state_names])
        letters = np.vectorize(lambda name: ord(name or "a"))(env.action_names)
        of_pairs = np.cos(np.stack([states[:, None] + letters, states[:, None] * letters], -1))
        chosen = {"of states": np.cos(np.outer(states, [1, 2])), "of pairs": of_pairs}
        return envs.with_features(env, chosen.get(features))

    first = build(rows)
    policy = untrained(first)
    expected = by_name(first, q_table(policy, first))
    for _ in range(3):
        env = build(rng.sample(rows, len(rows)))
        assert by_name(env, q_table(policy, env)) == pytest.approx(expected, abs=1e-6)
        assert_same(policy.policy(env.space, None), q_table(policy, env).argmin(axis=1))
    if features != "one-hot":
        with pytest.raises(ValueError, match="other values"):
            policy.policy(envs.with_features(env, first.space.table).space, None)


@pytest.mark.filterwarnings("ignore:.*nothing leads to")
@slow
def test_a_missing_action_gives_the_next_best_or_a_refusal(table, saved):
    env, fewer = table(ROWS), table([row for row in ROWS if "walk" not in row])
    with_values, bare = saved(env, "eb-ssp"), saved(env, "optimal")
    assert jaxssp.evaluate(fewer, with_values).tolist() == [8, 7, 0]
    assert jaxssp.evaluate(fewer, saved(env, "uniform")).tolist() == [8.5, 7, 0]
    with pytest.raises(ValueError, match="none of the actions that state 'town' has"):
        jaxssp.evaluate(fewer, bare)
    assert jax.jit(lambda p: jaxssp.run(fewer, p, KEY, 1).status)(bare) == Status.INVALID_ACTION
    with pytest.raises(ValueError, match="without the state 'park'"):
        jaxssp.evaluate(table([*ROWS, "park,walk,work,1,1"]), with_values)


def test_a_maps_states_go_by_their_places():
    policy = agents.make("optimal", env := envs.gridworld("S.#\n..G")).frozen(env.space, ())
    assert np.isfinite(jaxssp.evaluate(envs.gridworld("S.#\n..G", slip=0), policy)).all()
    with pytest.raises(ValueError, match="for another map"):
        jaxssp.evaluate(envs.gridworld("S..\n#.G"), policy)
    assert envs.stack([env, envs.random_mdp(0, 4, 4)]).batch_shape == (2,)


@pytest.mark.parametrize("kind", ["maps", "tables"])
@slow
def test_each_policy_of_a_stack_knows_its_own_problem(table, kind):
    first, second = map(envs.gridworld, ["S..\n#..\n..G", "S.#\n...\n..G"])
    if kind == "tables":
        first, second = table(ROWS), table(sorted(ROWS))
    stack, agent = envs.stack([first, second]), agents.sarsa()
    policies = jax.vmap(lambda env: agent.frozen(env.space, agent.init(env.space)))(stack)
    status = jax.vmap(lambda env, policy: policy.init(env.space))
    assert status(stack, policies).tolist() == [0, 0]
    assert status(envs.stack([second, first]), policies).tolist() == [Status.OTHER_FEATURES] * 2
    own = jax.tree.map(lambda x: x[0], policies)
    assert own.init(first.space) == 0
    with pytest.raises(ValueError, match="another map, or for states that have other names"):
        own.init(second.space)


@pytest.mark.parametrize(
    "name", [n if n == "sarsa" else pytest.param(n, marks=slow) for n in BUILT_IN]
)
def test_every_method_of_every_agent_respects_the_mask(name):
    env = suited(name, envs.random_mdp(0, 4, 3))
    agent = agents.make(name, env, 10)
    states, has_values = jnp.arange(env.num_states), name not in ("psrl", "uniform", "optimal")

    @jax.jit
    def without_its_choices(agent, space):
        memory = agent.plan(space, agent.init(space), KEY, states[0])
        chosen = jax.vmap(lambda state: agent.act(space, memory, KEY, state))(states)
        fewer = dataclasses.replace(space, mask=jnp.arange(env.num_actions) != chosen[:, None])

        def ask(each, own):
            acted = jax.vmap(lambda state: each.act(fewer, own, KEY, state))(states)
            q_values = each.q_values(fewer, own, 1) if has_values else None
            return acted, each.policy(fewer, own), q_values

        frozen = [ask(agent.frozen(space, memory), None)] if has_values else []
        return fewer.mask, [ask(agent, memory), *frozen]

    mask, answers = jax.device_get(without_its_choices(agent, env.space))
    for acted, policy, q_values in answers:
        assert mask[states, acted].all() and min(acted) >= 0
        assert mask[states, policy].all() if policy.ndim == 1 else not policy[~mask].any()
        assert q_values is None or (np.isposinf(q_values) == ~mask[1]).all()


@pytest.mark.slow
def test_a_driver_never_gives_a_tables_missing_action(saved):
    env = envs.from_arrays([[[0, 1], [0, 1], [0, 1]]], [[1, 2, 3]], layout="SAS")
    space = envs.make_space(3, num_states=1, action_mask=[[False, True, True]])
    driver = jaxssp.Driver(saved(env, "eb-ssp"), space)
    assert driver.act(0) == driver.policy() == driver.q_values(0).argmin() > 0


def tiles(*arguments, **options):
    return envs.tile_features([0, 0], [1, 1], *arguments, **options)


@pytest.mark.parametrize(
    "own, other",
    [
        (lambda: "radial", lambda: "fourier"),
        (lambda: tiles([2, 16]), lambda: tiles([16, 2])),
        (lambda: tiles(), lambda: tiles(displacement=1)),
        (
            lambda: envs.random_features([0, 0], [1, 1]),
            lambda: envs.random_features([0, 0], [1, 2]),
        ),
        (lambda: lambda x: x, lambda: lambda x: x[::-1]),
    ],
)
@slow
def test_other_features_of_the_same_size_are_refused(own, other, tmp_path):
    puddles = envs.puddle_world()
    untrained(envs.with_features(puddles, own())).save(tmp_path / "policy.npz")
    policy, point = agents.load_policy(tmp_path / "policy.npz"), jnp.array([0.3, 0.4])
    same, env = (envs.with_features(puddles, build()) for build in (own, other))
    assert same.dim == env.dim and np.isfinite(policy.q_values(same.space, None, point)).all()
    for use in (
        lambda: jaxssp.rollouts(env, policy, KEY),
        lambda: jaxssp.sweep(env, policy, 1, 1),
        lambda: jaxssp.Driver(policy, env),
        lambda: policy.act(env.space, None, KEY, point),
        lambda: jax.jit(lambda point: policy.q_values(env.space, None, point))(point),
    ):
        with pytest.raises(ValueError, match="same size, but with other values"):
            use()
    assert np.isfinite(policy.moved_to(env.space).q_values(env.space, None, point)).all()


@slow
def test_under_a_transformation_other_features_are_a_status():
    own, other = envs.puddle_world("radial", 3), envs.puddle_world("fourier", 3)
    status = jax.jit(lambda env, policy: jaxssp.run(env, policy, KEY, 1, max_steps=3).status)
    assert status(own, untrained(own)) == Status.STEP_LIMIT
    assert status(other, untrained(own)) == Status.OTHER_FEATURES


@pytest.mark.parametrize(
    "state, own, other",
    [
        (np.zeros(2), ([0, 0], [640, 480], [2, 16]), ([0, 0], [640, 480], [16, 2])),
        (np.zeros(2, int), ([100, 100], [200, 200], 8), ([100, 100], [200, 230], 8)),
        (np.zeros(2, bool), None, None),
    ],
)
def test_features_that_agree_near_the_example_are_told_apart(state, own, other):
    def space(box, function):
        features = envs.tile_features(*box) if box else function
        return envs.make_space(2, state=state, features=features)

    first, second = space(own, lambda x: 1.0 * x), space(other, lambda x: 1.0 * x[::-1])
    with pytest.raises(ValueError, match="other values"):
        agents.sarsa().frozen(first, agents.sarsa().init(first)).init(second)


def test_states_on_the_edges_of_tiles_are_not_held_against_a_policy():
    env = envs.from_functions(
        features=envs.tile_features([0, 0], [41, 41], 41),
        sample=lambda key, x, action: x.at[action % 2].add(2.0 * (action // 2) - 1),
        cost=lambda x, action: 1.0,
        is_goal=lambda x: x[0] > 40,
        reset=lambda key: jnp.array([20.0, 20.0]),
        num_actions=4,
    )
    policy = untrained(env)
    assert jax.jit(lambda policy: policy.init(env.space))(policy) == 0
    with jax.enable_x64(True):
        assert policy.init(env.space) == 0


def test_the_layout_of_the_weights_counts():
    def space(actions, size):
        return envs.make_space(actions, state=np.zeros(size))

    policy = agents.sarsa().frozen(space(4, 48), agents.sarsa().init(space(4, 48)))
    with pytest.raises(ValueError, match=r"48 features × 4 actions, .* 64 features × 3 actions"):
        jaxssp.Driver(policy, space(3, 64))


@slow
def test_the_same_features_are_recognised_in_another_program_and_precision():
    policy, point = untrained(envs.puddle_world(side=4)), np.array([0.3, 0.4])
    expected = policy.q_values(envs.puddle_world(side=4).space, None, point)
    with jax.enable_x64(True):
        own = tiles(4, tilings=8)
        space = envs.make_space(4, state=point, features=own.of(lambda x: x + 0))
        np.testing.assert_allclose(policy.q_values(space, None, point), expected, rtol=1e-6)
    with pytest.raises(ValueError, match=r"states of shape \[2\].* cannot be compared"):
        jaxssp.Driver(policy, envs.make_space(4, state=(0.0, 0.0), features=tiles(4, tilings=8)))


def grid(**options):
    env = envs.grid_3x4()
    return envs.with_features(env, envs.tile_coding(env.coordinates, 2, 4, **options))


@pytest.mark.slow
def test_work_stored_on_tilings_whose_shifts_changed_says_how_to_rebuild_them(tmp_path):
    policy = agents.load_policy(STORED / "policies-1" / "five-tilings.npz")
    jaxssp.load_result(STORED / "version-3-five-tilings.npz").save(tmp_path / "again.npz")
    memory = jaxssp.load_result(tmp_path / "again.npz").take(0).agent_state
    for agent, own in (policy, None), (agents.sarsa(), memory):
        with pytest.raises(ValueError, match=r"0\.3 or earlier.*displacement=\[1, 3"):
            agent.q_values(cube().space, own, jnp.zeros(3))
        found = agent.q_values(cube(displacement=[1, 3, 5]).space, own, jnp.zeros(3))
        assert found.tolist() == pytest.approx([2.9997985, 3.2703416], rel=1e-6)
    policy = agents.load_policy(STORED / "policies-1" / "tile-coding.npz")
    with pytest.raises(ValueError, match="displacement=1"):
        jaxssp.evaluate(grid(), policy)
    assert jaxssp.evaluate(grid(displacement=1), policy)[0] == pytest.approx(6.5210708, rel=1e-6)


def test_work_stored_on_other_default_sizes_or_a_flat_box_says_so():
    policy = agents.load_policy(STORED / "policies-1" / "five-tilings.npz")
    memory = jaxssp.load_result(STORED / "version-3-five-tilings.npz").take(0).agent_state
    low, high = dict.fromkeys("xyz", 0.0), dict.fromkeys("xyz", 1.0)
    tiles = envs.tile_features(low, high, 2, tilings=5, displacement=[1, 3, 5])
    for agent, own in (policy, None), (agents.sarsa(), memory):
        with pytest.raises(ValueError, match=r"mountain_car\(features, side=6, tilings=4\)"):
            agent.q_values(envs.mountain_car().space, own, jnp.zeros(2))
        with pytest.warns(UserWarning, match="keys in sorted order"):
            agent.q_values(envs.make_space(2, state=low, features=tiles), own, low)


def test_a_stored_policy_of_replay_takes_the_cheaper_action():
    policy = agents.load_policy(STORED / "policies-2" / "replay.npz")
    q_values = policy.q_values(cube().space, None, jnp.zeros(3))
    assert policy.rule.kind == "replay" and 2.5 < q_values[0] < min(3.5, q_values[1])


def test_stored_policies_of_version_2_know_their_problems(table):
    policy = agents.load_policy(STORED / "policies-2" / "names.npz")
    assert jaxssp.evaluate(table(sorted(ROWS)), policy).tolist() == [2, 1, 0]
    policy = agents.load_policy(STORED / "policies-2" / "tiles.npz")
    assert policy.act(cube().space, None, KEY, jnp.zeros(3)) == 0
    with pytest.raises(ValueError, match="other values"):
        policy.init(cube(displacement=1).space)
