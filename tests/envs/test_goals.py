"""Problems with many goals, against plain value iteration and against problems with one goal."""

import dataclasses
import gzip

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxssp
from jaxssp import agents, envs
from jaxssp._core._identity import identify
from jaxssp._core._tree import num_bytes

ROOM = "S.3.\n.#..\n..#G"
MOVING_AI = "type octile\nheight 3\nwidth 4\nmap\n....\n.T..\n...T\n"
SCENARIO = (
    "version 1\n"
    "0\tmaps/a b.map\t4\t3\t0\t0\t3\t1\t3.41421\n"
    "0\tmaps/a b.map\t4\t3\t0\t2\t3\t1\t3.41421\n"
    "0\tmaps/a b.map\t4\t3\t2\t2\t2\t2\t0\n"
    "1\tmaps/a b.map\t4\t3\t3\t0\t0\t1\t4\n"
)


def value_iteration(moves, costs, goal):
    """[S, A] Q*, for moves [S, A, S] in which `goal` ends an episode."""
    values = np.zeros(len(moves))
    for _ in range(3000):
        q_values = np.where(moves.any(axis=2), costs + moves @ values, np.inf)
        values = np.where(np.arange(len(moves)) == goal, 0, q_values.min(axis=1))
    return q_values


def random_moves(seed, is_sure=False, states=6, actions=3):
    """Moves in which action 0 goes round a ring, so that every state can be reached."""
    rng = np.random.default_rng(seed)
    moves = rng.random((states, actions, states)) ** 3
    if is_sure:
        moves = np.eye(states)[moves.argmax(axis=2)]
    moves[:, 0] = np.roll(np.eye(states), 1, axis=1)
    moves[rng.integers(states), 2] = 0
    totals = moves.sum(axis=2, keepdims=True)
    return moves / np.where(totals > 0, totals, 1), rng.uniform(0.2, 2, (states, actions))


def gaps_of(env, goal):
    states, actions = np.indices((env.num_states, env.num_actions))

    def gap(state, action):
        return env.reference.gap(env.space, {"state": state, "goal": goal}, action)

    return np.asarray(jnp.vectorize(gap)(states, actions))


@pytest.mark.parametrize("is_sure", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_each_goal_has_the_optimum_of_the_moves_as_they_were_given(seed, is_sure):
    moves, costs = random_moves(seed, is_sure)
    one = envs.from_arrays(moves, costs, 1, goal=[0, 4], terminal_costs=[0, 7])
    costs = costs + 7 * moves[..., 4]
    env = envs.with_goals(one, [4, 0, 2], starts="all")
    best = jaxssp.solve(env)
    assert env.goals.tolist() == [4, 0, 2]
    for row, goal in enumerate(env.goals):
        expected, others = value_iteration(moves, costs, goal), np.arange(6) != goal
        np.testing.assert_allclose(best.q_values[row, others], expected[others])
        assert best.values[row, goal] == 0
        gaps, exist = expected - expected.min(axis=1, keepdims=True), np.isfinite(expected)
        found = gaps_of(env, goal)
        np.testing.assert_allclose(found[others][exist[others]], gaps[others][exist[others]], 1e-4)
        assert not found[np.arange(6), best.policy[row]].any()
        times = value_iteration(moves[np.arange(6), best.policy[row]][:, None], 1, goal)[:, 0]
        np.testing.assert_allclose(best.hitting_times[row, others], times[others])
    assert best.initial_value == pytest.approx(best.values.sum() / 15)
    assert best.b_star == best.values.max()
    np.testing.assert_allclose(jaxssp.evaluate(env, best.policy), best.values)
    np.testing.assert_allclose(jaxssp.evaluate(env, agents.make("optimal", env)), best.values)


def test_a_cost_for_each_move_is_kept():
    moves, _ = random_moves(0)
    paid = np.random.default_rng(0).uniform(1, 2, moves.shape)
    env = envs.with_goals(envs.from_arrays(moves, paid, 1, goal=3, terminal_costs=5), [2])
    expected = value_iteration(moves, (moves * paid).sum(axis=2) + 5 * moves[..., 3], 2).min(axis=1)
    np.testing.assert_allclose(np.delete(jaxssp.solve(env).values[0], 2), np.delete(expected, 2))
    assert env.space.base.has_random_costs


def test_free_moves_give_a_policy_that_ends():
    env = envs.with_goals("S00\n.00", slip=0)
    best = jaxssp.solve(env)
    np.testing.assert_array_equal(jaxssp.evaluate(env, best.policy), best.values)
    assert best.values[:, 0].tolist() == [1] * 5


@pytest.mark.parametrize("slip", [0, 0.15])
def test_a_map_gives_the_problem_that_it_would_be_with_that_one_goal(slip):
    built = envs.with_goals(envs.gridworld(ROOM, slip=slip), [(0, 3), (2, 3)])
    written = envs.with_goals(ROOM, [(0, 3), (2, 3)], slip=slip)
    others = envs.gridworld("S.3G\n.#..\n..#.", slip=slip), envs.gridworld(ROOM, slip=slip)
    expected = [jaxssp.solve(one).initial_value for one in others]
    for env in built, written:
        assert env.num_states == 10
        np.testing.assert_allclose(jaxssp.solve(env).values[:, 0], expected)
    assert built.base.cells[2, 3] == built.goals[1] == 9  # The others keep their numbers.


def test_an_end_that_is_no_state_leads_to_a_start():
    ring = [[[0, 1, 0, 0]], [[0, 0, 1, 0]], [[0, 0, 0, 1]]]
    env = envs.with_goals(envs.from_arrays(ring, [[1], [2], [4]]), [1], starts=[2])
    assert jaxssp.solve(env).values.tolist() == [[1, 0, 5]]


def test_a_goal_that_absorbs_can_still_be_a_goal_and_restarts_for_free():
    line = np.eye(3)[[1, 2, 2]][:, None]
    env = envs.with_goals(envs.from_arrays(line, [1, 2, 0], goal=2), [1, 2])
    assert jaxssp.solve(env).values.tolist() == [[1, 0, 1], [3, 2, 0]]


def test_gymnasiums_end_states_are_goals_like_the_others():
    gymnasium = pytest.importorskip("gymnasium")
    cliff = envs.from_gymnasium(gymnasium.make("CliffWalking-v1"))
    values = jaxssp.solve(envs.with_goals(cliff, [47, 35])).values
    assert values[:, [36, 47]].tolist() == [[13, 0], [12, 1]]
    lake = envs.from_gymnasium(gymnasium.make("FrozenLake-v1"), cost=1.0, holes="restart")
    found = jaxssp.solve(envs.with_goals(lake, [15])).initial_value
    assert found == pytest.approx(jaxssp.solve(lake).initial_value)


def test_features_that_a_problem_dropped_are_asked_for():
    ring, features = np.eye(3)[[1, 2, 0]][:, None], np.eye(3)[:, None]
    one = envs.from_arrays(ring, 1.0, [0.5, 0, 0.5], goal=2, features=features)
    with pytest.raises(ValueError, match="give them again"):
        envs.with_goals(one)
    assert envs.with_goals(envs.with_features(one, features)).base.features(2).any()


def test_a_reference_knows_only_its_own_goals():
    own, other = (envs.with_goals("..S..", goals, slip=0) for goals in ([0, 1], [1, 4]))
    assert np.isnan(own.reference.gap(other.space, {"state": 2, "goal": 4}, 1))
    with pytest.raises(ValueError, match="not an available action"):
        jaxssp.evaluate(other, agents.optimal(reference=own.reference))


def test_factored_moves_give_the_optimum_of_their_table(monkeypatch):
    table = envs.with_goals(envs.random_linear(0, 12, 3, 4), [3, 7])
    monkeypatch.setattr("jaxssp.envs._readers._factors._MAX_TABULATED", 0)
    factored = envs.with_goals(envs.random_linear(0, 12, 3, 4), [3, 7])
    assert factored.base._hub_cdf is not None and table.base._hub_cdf is None
    np.testing.assert_allclose(jaxssp.solve(factored).values, jaxssp.solve(table).values)
    np.testing.assert_allclose(gaps_of(factored, 7), gaps_of(table, 7), atol=1e-4)


def test_episodes_are_drawn_as_the_chances_say():
    env = envs.with_goals("....", [3, 1, 1, 0], held_out=[0], starts=[0, 1, 1, 2])
    expected = np.array([[1 / 12, 1 / 6, 1 / 12, 0], [1 / 3, 0, 1 / 3, 0]])
    np.testing.assert_allclose(env.chances, expected)
    drawn = jax.vmap(env.reset)(jax.random.split(jax.random.key(0), 20_000))
    counts = np.zeros((4, 4))
    np.add.at(counts, (drawn["goal"], drawn["state"]), 1)
    np.testing.assert_allclose(counts[[3, 1]] / 20_000, expected, atol=0.01)
    assert not counts[[0, 2]].any() and not np.diagonal(counts).any()
    assert env.held_out.goals.tolist() == [0] and env.held_out.held_out.goals.tolist() == [3, 1]


def test_goals_may_be_a_function_a_share_or_names(tmp_path):
    env = envs.with_goals("S...", lambda key: jnp.where(jax.random.bernoulli(key, 0.25), 1, 3))
    np.testing.assert_allclose(env.chances[:, 0], [0.25, 0.75], atol=2e-3)
    env = envs.with_goals("S" + "." * 10, held_out=0.3)
    assert len(env.held_out.goals) == 3
    assert sorted([*env.goals, *env.held_out.goals]) == list(range(1, 11))
    rows = "state,action,next_state,probability,cost\na,go,b,1,1\nb,go,c,1,2\nc,go,a,1,4\n"
    (tmp_path / "ring.csv").write_text(rows)
    ring = envs.load(tmp_path / "ring.csv", initial="a", goal="b", terminal_costs=9)
    env = envs.with_goals(ring, ["c", "b"])
    assert jaxssp.solve(env).values.tolist() == [[12, 2, 0], [10, 0, 14]]


def test_the_moves_are_stored_once():
    text = "\n".join(["." * 8] * 8)
    few, many = (envs.with_goals(text, range(count), slip=0) for count in (2, 50))
    assert num_bytes(few.base) == num_bytes(many.base)
    assert max(np.size(leaf) for leaf in jax.tree.leaves(many)) <= 2 * 50 * 64


@pytest.fixture
def files(tmp_path):
    (tmp_path / "a.map").write_text(MOVING_AI)
    (tmp_path / "a.map.scen").write_text(SCENARIO)
    return tmp_path / "a.map", tmp_path / "a.map.scen"


def test_a_scenario_gives_starts_and_goals(files):
    loaded = envs.load(files[0], initial=(0, 0), goal=(2, 1))
    by_name = envs.make(str(files[0]), goals=str(files[1]))
    for env in envs.with_goals(*files), envs.with_goals(loaded, files[1]), by_name:
        assert env.goals.tolist() == [6, 4]
        assert np.argwhere(env.chances).tolist() == [[0, 0], [0, 7], [1, 3]]
        lengths = jaxssp.solve(env).values[env.chances > 0]
        np.testing.assert_allclose(lengths, [2 + np.sqrt(2), 4, 4])
    assert envs.with_goals(files[0], [(3, 1)]).goals.tolist() == [6]
    assert not {4, 6} & set(envs.with_goals(files[0], held_out=files[1]).goals)


def test_a_scenario_reads_as_people_save_it(files):
    saved = "\ufeff" + SCENARIO.replace("\t", "  ").replace("\n", " \r\n\r\n")
    packed = files[1].with_suffix(".scen.gz")
    packed.write_bytes(gzip.compress(saved.encode()))
    clean = envs.with_goals(*files).chances
    np.testing.assert_array_equal(envs.with_goals(files[0], packed).chances, clean)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 a.map 4 3 0 0 1 1 1", r"line 6: the goal \(1, 1\) is blocked"),
        ("0 a.map 4 3 4 0 0 0 1", r"line 6: the start \(4, 0\) is blocked or off the map"),
        ("0 a.map 3 4 0 0 1 0 1", "line 6 is for a map of width 3 and height 4"),
        ("0 a.map 4 3 0 0 1 0", "line 6 must give"),
    ],
)
def test_a_wrong_scenario_is_refused_by_its_line(files, line, message):
    files[1].write_text(SCENARIO + line)
    with pytest.raises(ValueError, match=f"a.map.scen: {message}"):
        envs.with_goals(*files)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("S.#.", {"goals": [1, 2]}, r"goal state 2 at \(0, 3\) cannot be reached .* state 0"),
        ("S.#.", {"goals": [1], "held_out": [2], "slip": 0}, "goal state 2 .* cannot be reached"),
        ("S.#.", {"goals": [(0, 2)]}, r"the goal \(0, 2\) is blocked"),
        ("S..", {"goals": [3]}, "a goal must be from 0 to 2"),
        ("S..", {"goals": [0, 1]}, "state 0 at .* is the only start"),
        ("S..", {"held_out": (0, 2)}, "one point or two states"),
        ("S..", {"goals": []}, "empty"),
        ("S..", {"goals": [1], "held_out": [1]}, "every goal is held out"),
        ("S..", {"held_out": 1.5}, "as a share"),
        ("S..", {"goals": "kitchen"}, "must be a list"),
        ("S..", {"goals": ["kitchen"]}, "'kitchen' is not a state"),
        ("S..", {"radius": 1}, "takes no radius for a map"),
        ("S..", {"slipp": 0}, "Did you mean 'slip'"),
        ("\n".join(["." * 80] * 80), {}, "with so many goals"),
    ],
    ids=range(14),
)
def test_wrong_goals_are_refused_by_name(text, options, message):
    with pytest.raises(ValueError, match=message):
        envs.with_goals(text, **options)


def test_only_a_trap_short_of_the_goal_is_a_dead_end():
    line = np.eye(4)[[[1, 1], [2, 3], [3, 3], [0, 0]]].astype(float)
    line[2] = np.eye(4)[2]
    one = envs.from_arrays(line, 1.0, goal=[1], layout="SAS")
    assert "dead_end" not in envs.with_goals(one, [1]).constants()
    with pytest.raises(ValueError, match="state 2 can be reached"):
        agents.make("psrl", envs.with_goals(one, [1, 3]))


def test_problems_are_told_apart_by_their_goals():
    kinds = [{}, {"goals": [1]}, {"goals": [2]}, {"starts": "all"}, {"shared": False}, {"slip": 0}]
    found = [identify(envs.with_goals("S..", **options)) for options in [*kinds, {}]]
    assert len(set(found)) == len(kinds) and found[0] == found[-1]


def test_each_goal_has_a_copy_of_the_features_unless_they_are_of_both():
    one = envs.random_mdp(0, 4, 2)
    table = np.random.default_rng(0).random((4, 2, 3))
    state = {"state": 1, "goal": 3}
    for features in None, table, table[:, 0], np.eye(4)[[0, 0, 1, 2]]:
        base = envs.with_features(one, features)
        own, found = np.asarray(base.features(1)), envs.with_goals(base, [2, 3]).features(state)
        np.testing.assert_allclose(found @ found.T, own @ own.T, rtol=1e-6)
        other = envs.with_goals(base, [2, 3]).features({"state": 1, "goal": 2})
        assert not (found @ other.T).any()
    joint = envs.with_features(envs.with_goals(ROOM), lambda s: s["goal"] - s["state"])
    assert joint.features({"state": 1, "goal": 9})[0, :2].tolist() == [2, 2]


@pytest.mark.slow
def test_regret_is_that_of_each_episodes_own_start_and_goal():
    env = envs.with_goals(ROOM, starts="all", slip=0)
    jaxssp.check_env(env)
    record = jaxssp.Record(1, 2000)
    result = jaxssp.run(env, agents.uniform(), jax.random.key(0), 20, record=record)
    path, values = result.trajectory, jaxssp.solve(env).values
    firsts = np.append(0, np.flatnonzero(path.at_goal & path.valid)[:-1] + 1)
    best = values[np.asarray(path.state["goal"])[firsts], np.asarray(path.state["state"])[firsts]]
    assert result.regret[-1] == result.pseudo_regret[-1] == result.cost[-1] - best.sum()


def walk(**options):
    return envs.from_functions(
        features="raw",
        sample=lambda key, x, action: jnp.clip(x + 0.1 * (2 * action - 1), 0, 1),
        cost=lambda x, action: 1 + x[0],
        is_goal=lambda x: x[0] > 0.5,
        reset=lambda key: jnp.array([0.2]),
        num_actions=2,
        **options,
    )


def test_a_simulator_passes_its_old_goal_and_ends_within_the_radius():
    env, key = envs.with_goals(walk(), [[0.9]], radius=0.05), jax.random.key(0)
    state, found = env.reset(key), []
    for _ in range(8):
        state, cost, at_goal = env.step(key, state, 1)
        found.append((round(float(cost), 3), bool(at_goal)))
    costs = [1.2, 1.3, 1.4, 1.5, 1.6, 1.7, 1.8, 0]
    assert found == list(zip(costs, [False] * 6 + [True] * 2, strict=True))
    assert env.space.structure.kind == "sparse"


def test_a_simulator_draws_no_goal_that_is_reached_or_held_out():
    env = envs.with_goals(walk(box=([0], [1])), held_out=[[0.6]], radius=0.1)
    keys = jax.random.split(jax.random.key(0), 2000)
    goals = jax.vmap(env.reset)(keys)["goal"][:, 0]
    counts = np.histogram(goals, 10, (0, 1))[0]
    assert (counts > 250).tolist() == (counts > 0).tolist() == [1, 0, 0, 1, 1, 0, 0, 1, 1, 1]
    np.testing.assert_allclose(jax.vmap(env.held_out.reset)(keys)["goal"], 0.6)
    for held_out in [[0.6]], lambda key: jnp.array([0.6]):
        env = envs.with_goals(walk(), [[0.65], [0.9]], held_out=held_out, radius=0.1)
        np.testing.assert_allclose(jax.vmap(env.reset)(keys)["goal"], 0.9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"radius": None}, "needs radius="),
        ({"radius": 2}, "reached at the start"),
        ({"goals": [[0.5], [1.3]]}, r"the goal \[1.3\] cannot be reached"),
        ({"goals": [[np.nan]]}, "cannot be reached"),
        ({"goals": [0.5, 0.7]}, r"each of shape \[1\]"),
        ({"goals": lambda key: jnp.zeros(2)}, r"each of shape \[1\]"),
        ({"goal_of": lambda x: {"x": x}}, "a goal is one array"),
        ({"goal_of": lambda x: 2 * x}, "must be a list or a function"),
        ({"starts": lambda key: 0.5}, "must be a state like"),
        ({"held_out": 0.2}, "a share only of a list"),
        ({"goals": [[0.5]], "held_out": [[0.55]]}, "within the radius"),
        ({"slip": 0.1}, "takes no slip"),
    ],
)
def test_wrong_goals_of_a_simulator_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        envs.with_goals(walk(box=([0], [1])), **{"radius": 0.1} | options)


@pytest.mark.slow
def test_states_with_parts_and_suites_take_goals():
    gymnax = pytest.importorskip("gymnax")
    parts = dataclasses.make_dataclass("Parts", ["x", "v"], frozen=True)
    jax.tree_util.register_dataclass(parts)
    cart = envs.from_functions(
        features="raw",
        sample=lambda key, s, a: parts(jnp.clip(s.x + s.v, 0, 1), 0.1 * (2 * a - 1)),
        cost=lambda s, a: 1.0,
        is_goal=lambda s: s.x > 0.5,
        reset=lambda key: parts(0.0, 0.0),
        num_actions=2,
        box=([0, -0.1], [1, 0.1]),
    )
    car = envs.from_gymnax(*gymnax.make("MountainCar-v0"), features="raw")
    for env in (
        envs.with_goals(cart, [0.4, 0.8], radius=0.06, goal_of=lambda s: s.x),
        envs.with_goals(car, [[-0.7], [-0.3]], radius=0.02, goal_of=lambda s: s[:1]),
    ):
        assert env.space.structure.kind == "sparse"
        jaxssp.check_env(env)
        agent = agents.lsvi_adaptive()
        result = jaxssp.run(env, agent, jax.random.key(0), 50)
        policy = agent.frozen(env.space, result.agent_state)
        assert jaxssp.rollouts(env, policy, jax.random.key(1), 20).success_rate == 1
