"""Where users extend jaxssp: `replace`, and agents, learners and problems of their own."""

import dataclasses
import inspect
import re
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import pytree, suited

import jaxssp
from jaxssp import agents, envs
from jaxssp.agents import blocks
from jaxssp.agents._catalog import BUILT_IN
from jaxssp.experiment import Experiment
from jaxssp.experiment._manifest import Manifest

KEY = jax.random.key(0)


@pytest.mark.parametrize("name", sorted(BUILT_IN.keys() - {"uniform", "optimal"}))
def test_replace_refuses_every_bad_value(env, name):
    agent = agents.make(name, suited(name, env), 100)
    for setting, value in agent.settings().items():
        bad = ["practicle"] if isinstance(value, str) else [-1, np.nan, np.array([2, -1]), "two"]
        for wrong in bad if setting != "name" else []:
            with pytest.raises((ValueError, TypeError), match=setting):
                agent.replace(**{setting: wrong})


@pytest.mark.parametrize(
    "name, built, changes",
    [
        ("lsvi-ucb", {"terminal_factor": 4}, {"b_star": 7.0, "confidence": "theory"}),
        ("lsvi-ucb-gap", {"max_horizon": 64}, {"b_star": 7.0, "horizon": 9}),
        ("oafp", {}, {"b_star": 7.0, "confidence": "theory", "cost_scale": 2.0}),
        ("horizon-free", {"confidence": "theory"}, {"cost_scale": 4.0}),
        ("ucbvi", {}, {"confidence": "theory"}),
    ],
)
def test_a_replaced_agent_equals_one_built_anew(env, name, built, changes):
    if name == "lsvi-ucb-gap":
        built = built | {"horizon": 20}
    replaced = agents.make(name, env, 100, **built).replace(**changes)
    assert replaced.settings() == pytest.approx(
        agents.make(name, env, 100, **built | changes).settings()
    )


@pytest.mark.parametrize(
    "name, changes",
    [
        ("lsvi-ucb-gap", {"b_star": 7.0}),
        ("eb-ssp", {"cost_scale": 9.0}),
        ("horizon-free", {"confidence": "theory"}),
    ],
)
def test_a_change_that_would_leave_a_stale_value_is_refused(env, name, changes):
    with pytest.raises(ValueError, match="build the agent anew"):
        agents.make(name, env, 100).replace(**changes)


@pytest.mark.parametrize("name", ["lsvi-ucb", "lsvi-ucb-gap", "ucbvi"])
def test_a_given_horizon_needs_no_number_of_episodes(env, name):
    assert agents.make(name, env, horizon=20).horizon == 20
    with pytest.raises(ValueError, match="needs num_episodes"):
        agents.make(name, env)


@pytree
class Script(agents.Learner):
    """Plays `actions[h]` in layer h, and counts the intervals that it is told of."""

    actions: jax.Array
    rule: Callable = dataclasses.field(default=jnp.abs, metadata={"static": True})
    max_cpu_lanes = 2

    def init(self, space, capacity):
        return {"interval": jnp.int32(0), "terminal_cost": jnp.zeros(())}

    def plan(self, space, memory, key, interval):
        return {
            "interval": interval.number,
            "terminal_cost": interval.terminal_cost + jnp.zeros(()),
        }

    def act(self, space, memory, state, steps_left):
        return self.rule(self.actions[len(self.actions) - steps_left])

    def observe(self, space, memory, step):
        return memory, jnp.bool_(True)

    def status(self, memory):
        return jnp.where(memory["interval"] > 60, 137, 0)

    def diagnostics(self, memory):
        return memory


def scripted(actions=(2, 0, -1), **fields):
    return agents.finite_horizon(Script(jnp.array(actions), **fields), horizon=3, terminal_cost=5)


@pytest.mark.slow
def test_a_learner_is_run_in_intervals_and_may_hold_arrays_and_functions(env, tmp_path):
    agent, record = scripted(), jaxssp.Record(steps=200)
    result = jaxssp.sweep(env, agent, 4, 15, record=record, progress=False)
    assert result.settings["tile_width"] == 2 and (result.diagnostics["terminal_cost"] == 5).all()
    for seed in map(result.take, range(4)):
        layer = missed = 0
        for t in range(seed.steps):
            assert seed.trajectory.action[t] == [2, 0, 1][layer]
            missed += layer == 2 and not seed.trajectory.at_goal[t]
            layer = 0 if seed.trajectory.at_goal[t] else (layer + 1) % 3
        assert (seed.missed_intervals, seed.diagnostics["interval"]) == (missed, 15 + missed)
        assert "1 of 1 seeds complete" in str(seed)
    result.save(tmp_path / "result.npz")
    assert jaxssp.load_result(tmp_path / "result.npz").settings["rule"] == "abs"
    assert jax.jit(lambda: jaxssp.run(env, agent, KEY, 15))().settings["rule"] == "abs"


def test_a_status_of_the_agents_own_is_reported_by_its_number(env):
    with pytest.warns(RuntimeWarning, match="4 of 4 seeds failed .* with status 137"):
        result = jaxssp.sweep(env, scripted(), 4, 70, record=jaxssp.Record(steps=200))
    assert "status 137" in result.summary()


@pytree
class PlansForItsState(agents.Agent):
    def init(self, space):
        return np.array([2, 1, 0, 0, 1, 2], np.int32), jnp.int32(0)

    def plan(self, space, memory, key, state):
        return memory[0], memory[0][state]

    def act(self, space, memory, key, state):
        return memory[1]

    def observe(self, space, memory, step):
        return memory, jnp.bool_(True)


def test_the_policy_is_planned_for_each_state_even_from_numpy_arrays(env):
    agent = PlansForItsState()
    assert agent.policy(env.space, agent.init(env.space)).tolist() == [2, 1, 0, 0, 1, 2]


def test_the_optimal_agent_of_another_problem_is_refused(env):
    for other in envs.detour(1), envs.lower_bound():
        with pytest.raises(ValueError, match="made for another problem"):
            jaxssp.sweep(env, agents.make("optimal", other), 2, 5)


def walk(price=1.0, table=(0.5, 0.5)):
    steps = jnp.array(table)

    def sample(key, x, action):
        return x + steps[action]

    return envs.from_functions(
        features=lambda x: jnp.eye(2),
        sample=sample,
        cost=lambda x, action: jnp.where(x > 100, price, 1.0),  # No run gets there.
        is_goal=lambda x: x >= 1,
        reset=lambda key: 0.0,
    )


@pytest.mark.slow
def test_an_experiment_notices_a_change_to_users_functions(tmp_path, computed):
    def run(problem=None, actions=(1, 0, 1), **options):
        problems = [{"name": problem or walk(), "label": "walk"}]
        learners = [{"name": lambda env, k: scripted(actions), "label": "script"}]
        return Experiment(problems, learners, 1, 5, **options).run(tmp_path).table()[0]["mean"]

    def upgrade():
        manifest = Manifest.read(tmp_path)
        for record in manifest.cells.values():
            older = {name: record.settings[name] + "0" for name in ("hash_problem", "hash_agent")}
            record.settings.update(older, hash_libraries="older ones")
        manifest.write(tmp_path)

    assert run() == run() == 10
    upgrade()
    assert run(assume_unchanged=True) == run() == 10 and len(computed) == 1
    with pytest.warns(UserWarning, match="script on walk is computed again.* another agent"):
        assert run(actions=(1, 1, 1)) == 10
    for changed, cost in (walk(price=2.0), 10), (walk(table=(0.5, 0.25)), 15):
        with pytest.warns(UserWarning, match="another problem"):
            assert run(changed) == cost
    assert len(computed) == 4
    upgrade()
    with pytest.warns(UserWarning, match="computed again"):  # Any of the four might be meant.
        assert run(assume_unchanged=True) == 10
    upgrade()
    with pytest.warns(UserWarning, match="other library versions.* set assume_unchanged"):
        assert run(walk(table=(0.5, 0.25))) == 15


@pytest.mark.parametrize("form", ["table", "buffer", "counts"])
@pytest.mark.slow
def test_a_perturbed_fit_has_the_posteriors_covariance(env, form):
    features = np.asarray(env.space.table, float)
    if form == "counts":
        env, features = envs.with_features(env, None), np.eye(18).reshape(6, 3, 18)
    pairs = np.random.default_rng(0).integers(0, [6, 3], (40, 2))
    steps = agents.Transition(
        *pairs.T, np.ones(40), pairs[:, 0], np.zeros(40, bool), None, np.ones(40, bool)
    )

    @jax.jit
    def predictions(keys):
        sums = blocks.ridge(env.space, buffer_size=2 if form == "buffer" else 6)
        sums, _ = jax.lax.scan(lambda sums, step: (sums.add(env.space, step), None), sums, steps)
        fits = jax.vmap(lambda key: sums.fit(env.space, 1.0).perturbed(key, 2.0))(keys)
        return jax.vmap(lambda fit: fit.predict(env.space, fit.constant(0.0), 4))(fits)

    phi = features[*pairs.T]
    expected = 4 * features[4] @ np.linalg.solve(np.eye(env.dim) + phi.T @ phi, features[4].T)
    found = np.cov(predictions(jax.random.split(KEY, 4000)).T)
    np.testing.assert_allclose(found, expected, atol=0.08 * expected.max())


@pytest.mark.parametrize("name", sorted(BUILT_IN.keys() - {"uniform", "optimal", "lsvi-ucb-gap"}))
def test_a_constructor_lists_and_documents_each_option_and_takes_no_other(name):
    constructor = BUILT_IN[name]
    entries = re.findall(r"^    (\w[\w, ]*): ", inspect.getdoc(constructor), re.M)
    documented = {option for entry in entries for option in entry.split(", ")}
    assert documented == inspect.signature(constructor).parameters.keys()
    required = dict.fromkeys(
        {"b_star", "bases", "costs"} & {*inspect.signature(constructor).parameters}, 1.0
    )
    with pytest.raises(TypeError, match=rf"{constructor.__name__}\(\) .*'bonus_scael'"):
        constructor(**required, bonus_scael=2)
