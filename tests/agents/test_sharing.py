"""Sharing steps among goals: by one set of statistics, and in hindsight."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxssp
from jaxssp import agents, envs, plot
from jaxssp._core._tree import take
from jaxssp.agents import blocks
from jaxssp.agents._goals._hindsight import STRETCH, relabeled
from jaxssp.experiment import Experiment

ROOMS = "..#..\n.....\n..#.3\n..#.."
KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def rooms():
    return envs.with_goals(ROOMS, held_out=[(0, 0), (3, 4)])


@pytest.fixture(scope="module")
def learned(rooms):
    return jaxssp.run(rooms, agents.lsvi_adaptive(), KEY, 300)


def excess(env, policy):
    return np.sum(env.chances * jaxssp.evaluate(env, policy)) / jaxssp.solve(env).initial_value - 1


def random_steps(states, count=200):
    rng = np.random.default_rng(0)
    here, there = rng.integers(states, size=(2, count), dtype=np.int32)
    there = (here + there % 2 + 1) % states
    actions, ended = rng.integers(2, size=count, dtype=np.int32), rng.random(count) < 0.3
    fields = here, actions, rng.random(count), there, ended, there, np.ones(count, bool)
    return agents.Transition(*map(jnp.asarray, fields))


@pytest.mark.parametrize("goal", [0, 3])
@pytest.mark.parametrize("kind", ["slots", "all states", "features", "counts"])
def test_shared_statistics_are_those_of_an_agent_that_always_had_that_goal(kind, goal):
    features = np.random.default_rng(1).random((5, 2, 3)) if kind == "features" else None
    successors = None if kind == "all states" else 2
    space = envs.make_space(2, num_states=5, features=features, max_successors=successors)
    steps, values = random_steps(5), jnp.arange(1.0, 6)
    ends = steps.next_state == goal
    own = dataclasses.replace(steps, at_goal=ends, next_state=jnp.where(ends, 5, steps.next_state))

    def fed(empty, steps):
        def add(sums, step):
            return sums.add(step) if kind == "counts" else sums.add(space, step), None

        return jax.lax.scan(add, empty, steps)[0]

    def onward(sums):
        if kind == "counts":
            return sums.moves(jnp.maximum(sums.visits, 1)).mean(values)
        return sums.regress(space, sums.fit(space, 0.5), values)

    empty = blocks.Counts.empty(space) if kind == "counts" else blocks.ridge(space)
    shared = fed(empty.toward(jnp.int32(1)), steps).toward(jnp.int32(goal))
    np.testing.assert_allclose(onward(shared), onward(fed(empty, own)), rtol=1e-5)
    assert shared.status() == 0


def test_hindsight_shows_true_steps_for_goals_that_lie_ahead():
    env = envs.with_goals("." * 6, [0, 1, 2, 4, 5])
    record = jaxssp.Record(1, STRETCH)
    steps = jaxssp.run(env, agents.uniform(), KEY, 50, record=record).trajectory
    here, there = np.asarray(steps.state["state"]), np.asarray(steps.next_state["state"])
    shown_for = jax.jit(lambda key, valid: relabeled(env.space, steps, key, valid))
    seen = set()
    for key in jax.random.split(KEY, 20):
        shown = jax.device_get(shown_for(key, True))
        goals = shown.state["goal"]
        np.testing.assert_array_equal(shown.next_state["goal"], goals)
        np.testing.assert_array_equal(shown.at_goal, there == goals)
        np.testing.assert_array_equal(shown.valid, (here != goals) & (goals != 3))
        same = shown.state["state"], shown.next_state["state"], shown.action, shown.cost
        np.testing.assert_array_equal(same, [here, there, steps.action, steps.cost])
        for time, goal in enumerate(goals):
            last = time + np.append(steps.at_goal[time:], True).argmax()
            assert goal in there[time : last + 1]
        seen.add(goals.tobytes())
    assert len(seen) > 10 and not shown_for(KEY, False).valid.any()


def test_the_default_agent_is_nearly_optimal_on_goals_that_it_never_had(rooms, learned):
    policy = agents.lsvi_adaptive().frozen(rooms.space, learned.agent_state)
    assert 0 <= excess(rooms, policy) < 0.05 and 0 <= excess(rooms.held_out, policy) < 0.05
    assert learned.settings["sharing"] == "statistics"
    assert learned.settings["method"] == "least-squares"


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["lsvi-ucb", "lsvi-weighted", "ucbvi", "eb-ssp", "psrl", "oafp", "lsvi-adaptive"]
)
def test_agents_with_statistics_learn_held_out_goals(name):
    env = envs.with_goals("...\n.#.", held_out=[4], slip=0.1)
    if name == "lsvi-adaptive":  # A rotation makes the features dense, and keeps them exact.
        moves = np.eye(5)[(np.arange(5)[:, None] + [1, -1]) % 5]
        rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 10)))[0]
        ring = envs.from_arrays(moves, 1.0, 1, goal=0, features=rotation.reshape(5, 2, 10))
        env = envs.with_goals(ring, held_out=[4], starts="all")
    agent = agents.make(name, env, 1000)
    jaxssp.check_agent(agent, env, steps=100)
    result = jaxssp.run(env, agent, KEY, 1000)
    assert result.status == 0 and result.settings["sharing"] == "statistics"
    assert excess(env.held_out, agent.frozen(env.space, result.agent_state)) < 0.05


@pytest.mark.slow
def test_without_sharing_a_held_out_goal_is_not_learned():
    env = envs.with_goals(ROOMS, [3, 8], held_out=[(3, 4)], shared=False)
    for agent in agents.lsvi_adaptive(), agents.sarsa():
        result = jaxssp.sweep(env, agent, 1, 500, keep_state=True, progress=False)
        policy = agent.frozen(env.space, result.take(0).agent_state)
        assert "sharing" not in result.settings and result.settings["engine"] == "jax"
        assert excess(env, policy) < 0.2 and excess(env.held_out, policy) > 5


def test_a_policy_is_saved_and_refuses_what_it_has_no_plan_for(rooms, learned, tmp_path):
    frozen = agents.lsvi_adaptive().frozen(rooms.space, learned.agent_state)
    frozen.save(tmp_path / "policy.npz")
    policy = agents.load_policy(tmp_path / "policy.npz")
    one = envs.with_goals(ROOMS, [(3, 4)])
    np.testing.assert_array_equal(
        jaxssp.evaluate(one, policy)[0], jaxssp.evaluate(rooms.held_out, frozen)[1]
    )
    with pytest.raises(ValueError, match="another map"):
        jaxssp.evaluate(envs.with_goals(ROOMS[::-1], [3]), policy)
    with pytest.raises(ValueError, match="takes a goal"):
        jaxssp.evaluate(envs.grid_3x4(), policy)
    few = agents.lsvi_adaptive().frozen(one.space, learned.agent_state)
    with pytest.raises(ValueError, match="no plan for the goal 0"):
        jaxssp.evaluate(rooms, few)
    assert jax.jit(few.act)(rooms.space, None, KEY, {"state": 1, "goal": 2}) == -1


def test_a_random_policy_stays_random_when_it_is_frozen(rooms):
    env, agent = rooms.held_out, agents.uniform()
    frozen = agent.frozen(env.space, ())
    np.testing.assert_allclose(jaxssp.evaluate(env, frozen), jaxssp.evaluate(env, agent))


def test_a_policy_finds_its_states_and_goals_by_name(tmp_path):
    rows = [
        f"{name},{word},{'abcd'[(place + move) % 4]},1,1"
        for place, name in enumerate("abcd")
        for word, move in (("on", 1), ("back", -1))
    ]
    problems = []
    for order in rows, rows[::-1]:
        text = "\n".join(["state,action,next_state,probability,cost", *order])
        (tmp_path / "ring.csv").write_text(text)
        ring = envs.load(tmp_path / "ring.csv", initial="a", goal="b", terminal_costs=0)
        problems.append(envs.with_goals(ring, ["b", "d"]))
    policy = agents.make("optimal", problems[0]).frozen(problems[0].space, ())
    np.testing.assert_array_equal(
        jaxssp.evaluate(problems[1], policy), jaxssp.solve(problems[1]).values
    )


@pytest.mark.slow
def test_rollouts_and_q_values_agree_with_the_exact_values(rooms, learned):
    agent, memory = agents.lsvi_adaptive(), learned.agent_state
    policy, env = agent.frozen(rooms.space, memory), rooms.held_out
    low, high = jaxssp.rollouts(env, policy, KEY, 4000).interval(0.999)
    assert low < np.sum(env.chances * jaxssp.evaluate(env, policy)) < high
    states = {"state": jnp.array([5, 6, 5]), "goal": jnp.array([0, 0, 16])}
    fresh = agent.fresh_q_values(rooms.space, memory, states)
    for place in range(3):
        q_values = agent.q_values(rooms.space, memory, take(states, place))
        np.testing.assert_allclose(q_values, fresh[place], rtol=1e-5)
    np.testing.assert_array_equal(agent.policy(rooms.space, memory, states), fresh.argmin(axis=1))
    best = jaxssp.solve(env).values[[0, 0, 1], [5, 6, 5]]
    assert (0.5 * best < fresh.min(axis=1)).all() and (fresh.min(axis=1) < 1.1 * best).all()


@pytest.mark.slow
def test_a_driver_learns_every_goal_from_a_log_and_plans_for_the_one_it_is_given():
    env = envs.with_goals("." * 5, slip=0)
    record = jaxssp.Record(1, 600)
    log = jaxssp.run(env, agents.uniform(), KEY, 1000, record=record, max_steps=600).trajectory
    driver = jaxssp.Driver(agents.lsvi_adaptive(), env)
    driver.fit(log.state, log.action, log.cost, log.next_state, log.at_goal)
    for each in driver, jaxssp.Driver(driver.frozen(), env.space):
        assert [each.act({"state": 2, "goal": goal}) for goal in (0, 4, 1, 3)] == [3, 1, 3, 1]
    assert driver.policy([{"state": 2, "goal": 0}, {"state": 2, "goal": 4}]).tolist() == [3, 1]
    here = {"state": 2, "goal": 3}
    with pytest.raises(ValueError, match="goal"):
        driver.act({"state": 2, "goal": 5})
    for there, at_goal in (None, True), (here | {"state": 3}, False), (here | {"goal": 0}, False):
        with pytest.raises(ValueError, match="give it at the goal too"):
            driver.observe(here, 1, 1.0, there, at_goal)


@pytest.mark.slow
def test_a_sweep_is_saved_and_goes_on_as_one_run(rooms, tmp_path):
    agent, options = agents.lsvi_adaptive(), {"keep_state": True, "progress": False}
    whole = jaxssp.sweep(rooms, agent, 2, 40, record=[20, 40], **options)
    jaxssp.sweep(rooms, agent, 2, 20, record=1, **options).save(tmp_path / "half.npz")
    half = jaxssp.load_result(tmp_path / "half.npz")
    rest = jaxssp.sweep(rooms, agent, 2, 40, record=[20, 40], resume=half, **options)
    np.testing.assert_array_equal(rest.pseudo_regret, whole.pseudo_regret)
    assert excess(rooms, agent.frozen(rooms.space, half.take(0).agent_state)) >= 0
    with pytest.raises(ValueError, match="problem"):
        jaxssp.sweep(rooms.held_out, agent, 2, 40, resume=half, **options)
    with pytest.raises(ValueError, match="among goals"):
        jaxssp.sweep(rooms, agent, 2, 40, engine="fused")


@pytest.mark.slow
def test_an_experiment_takes_goals(x64, tmp_path):
    (tmp_path / "goals.toml").write_text(
        "seeds = 2\nepisodes = 20\n"
        '[[problems]]\nname = "gridworld"\ngoals = "all"\nslip = [0.1, 0.2]\nheld_out = 0.2\n'
        '[[problems]]\nname = "puddle-world"\ngoals = "all"\nradius = [0.2, 0.3]\n'
        '[[agents]]\nname = "lsvi-adaptive"\nbonus_scale = [0.5, 1]\n'
    )
    report = Experiment.load(tmp_path / "goals.toml").run(tmp_path / "out", progress=False)
    kinds = [result.settings["sharing"] for result in report.results.values()]
    assert kinds == ["statistics"] * 4 + ["hindsight"] * 4
    for cell, result in list(report.results.items())[3::4]:
        env = envs.make(cell.problem, **cell.problem_options)
        alone = jaxssp.sweep(env, agents.lsvi_adaptive(), 2, 20, progress=False)
        np.testing.assert_allclose(result.cost, alone.cost)


@pytest.mark.slow
def test_pictures_are_of_one_goal(rooms, learned):
    from matplotlib.figure import Figure

    def image(draw, env, **options):
        return draw(env, ax=Figure().add_subplot(), **options).images[-1].get_array()

    one = envs.gridworld(ROOMS[:-1].replace(".", "S") + "G")
    np.testing.assert_allclose(
        image(plot.values, rooms, goal=(3, 4)), image(plot.values, one), 1e-6
    )
    agent = agents.lsvi_adaptive()
    policy = agent.frozen(rooms.space, learned.agent_state)
    for options in {"agent": policy}, {"agent": agent, "result": learned}:
        found = image(plot.values, rooms, goal=(3, 4), **options)
        assert np.corrcoef(found.compressed(), image(plot.values, one).compressed())[0, 1] > 0.95
        assert len(plot.policy(rooms, Figure().add_subplot(), goal=0, **options).collections) == 2
    with pytest.raises(ValueError, match="pass goal="):
        plot.policy(rooms)
    puddles = envs.with_goals(envs.puddle_world(), radius=0.1)
    walk = jaxssp.run(puddles, agents.sarsa(), KEY, 1, record=jaxssp.Record(1, 100), max_steps=100)
    assert image(plot.visits, puddles, result=walk).sum() == walk.steps
    found = image(plot.values, puddles, agent=agents.sarsa(), result=walk, goal=[0.75, 0.25])
    assert np.argwhere(found.mask).mean(axis=0).tolist() == [17.5, 17.5]


def square(**options):
    moves = 0.1 * jnp.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
    env = envs.from_functions(
        features="raw",
        sample=lambda key, x, a: jnp.clip(x + moves[a] + 0.01 * jax.random.normal(key, (2,)), 0, 1),
        cost=lambda x, a: options.get("unit", 1.0),
        is_goal=lambda x: False,
        reset=lambda key: jnp.array([0.5, 0.5]),
        num_actions=4,
        box=([0, 0], [1, 1]),
    )
    return envs.with_goals(env, radius=0.08, shared=options.get("shared", True))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lsvi-adaptive", "lsvi-neural", "dqn"])
def test_hindsight_lowers_the_cost_and_reaches_new_goals(name, tmp_path):
    costs = []
    for shared in False, True:
        env = square(shared=shared)
        env = env if name == "lsvi-adaptive" else envs.with_features(env, "raw")
        agent = agents.make(name, env)
        result = jaxssp.sweep(env, agent, 2, 400, keep_state=True, progress=False)
        costs.append(result.cost[:, -1].mean())
    assert result.settings["sharing"] == "hindsight" and costs[1] < 0.8 * costs[0]
    agent.frozen(env.space, result.take(0).agent_state).save(tmp_path / "policy.npz")
    policy = agents.load_policy(tmp_path / "policy.npz")
    assert jaxssp.rollouts(env, policy, KEY, 200, max_steps=100).success_rate > 0.85
    state = env.reset(KEY)
    assert jaxssp.Driver(policy, env).act(state) == policy.act(env.space, None, KEY, state)


@pytest.mark.slow
def test_hindsight_counts_only_real_steps_and_ignores_the_unit_of_cost():
    agent = agents.lsvi_adaptive()
    jaxssp.check_agent(agent, square(), steps=100)
    one, other = (jaxssp.run(square(unit=unit), agent, KEY, 30) for unit in (1.0, 64.0))
    np.testing.assert_array_equal(one.step_counts, other.step_counts)
    paid = one.agent_state.inner.payments
    assert (paid.steps, paid.episodes) == (one.steps, 30)
    assert one.diagnostics["anchors"] > 2 * one.steps


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Counting(agents.Agent):
    """It goes round in circles, and counts what it is shown."""

    def init(self, space):
        return jnp.int32(0)

    def plan(self, space, memory, key, state):
        return memory

    def act(self, space, memory, key, state):
        return jax.random.randint(key, (), 0, 4)

    def observe(self, space, memory, step):
        return memory + 1, jnp.bool_(False)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Greedy(agents.Agent):
    """Value iteration on the counts, in which an untried action is free."""

    def init(self, space):
        return blocks.Counts.empty(space), jnp.zeros(space.mask.T.shape)

    def plan(self, space, memory, key, state):
        counts, tries = memory[0], jnp.maximum(memory[0].visits, 1)

        def q_values(values):
            return counts.costs.value / tries + counts.moves(tries).mean(values)

        first = jnp.zeros(space.num_states)
        return counts, q_values(blocks.value_iteration(lambda v: q_values(v).min(0), first, 99)[0])

    def act(self, space, memory, key, state):
        return memory[1][:, state].argmin()

    def observe(self, space, memory, step):
        return (memory[0].add(step), memory[1]), jnp.bool_(True)


@pytest.mark.slow
def test_agents_of_your_own_can_be_wrapped():
    env = envs.with_goals(ROOMS, held_out=[0], slip=0)
    agent = agents.by_goal(Greedy())
    result = jaxssp.sweep(env, agent, 2, 100, keep_state=True, progress=False).take(1)
    assert result.settings["agent"] == "Greedy"
    assert excess(env.held_out, agent.frozen(env.space, result.agent_state)) < 1e-6
    agent = agents.in_hindsight(Counting(), replays=3)
    jaxssp.check_agent(agent, env, steps=100)
    shown = jaxssp.run(env, agent, KEY, 1000, max_steps=10 * STRETCH).agent_state.inner
    assert 2.5 * 10 * STRETCH < shown <= 4 * 10 * STRETCH
    with pytest.raises(ValueError, match="keeps a blocks"):
        jaxssp.run(env, agents.by_goal(Counting()), KEY, 1)
    for wrapped in agents.by_goal(Greedy()), agent:
        with pytest.raises(ValueError, match="with_goals"):
            jaxssp.run(envs.grid_3x4(), wrapped, KEY, 1)
