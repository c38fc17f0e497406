"""Frozen agents: they choose as their learner did, stay small, and go wherever an agent goes."""

import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_same, pytree, suited

import jaxssp
from jaxssp import Status, agents, envs
from jaxssp._core._tree import num_bytes
from jaxssp.agents._catalog import BUILT_IN

KEY = jax.random.key(0)
POINTS = np.random.default_rng(0).random((40, 2)).astype(np.float32)
slow = pytest.mark.slow


def learned(env, name, episodes=20, **options):
    agent = agents.make(name, env, episodes, **options)
    return agent, jaxssp.run(env, agent, KEY, episodes, record=1).agent_state


def reloaded(policy, folder, **options):
    policy.save(folder / "policy.npz")
    return agents.load_policy(folder / "policy.npz", **options)


def q_table(policy, env, states):
    return jax.vmap(lambda state: policy.q_values(env.space, None, state))(states)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=[] if n == "lsvi-ucb" else slow)
        for n in BUILT_IN
        if n != "horizon-free"
    ],
)
def test_each_agent_freezes_to_its_own_policy_and_survives_a_file(env, name, tmp_path):
    env = suited(name, env)
    agent, memory = learned(env, name)
    assert np.isfinite(jaxssp.evaluate(env, agent.frozen(env.space, memory))).all()
    policy = reloaded(agent.frozen(env.space, memory, bonus=True), tmp_path)
    assert_same(policy.policy(env.space, None), agent.policy(env.space, memory))
    if name not in ("psrl", "uniform", "optimal"):
        expected = agent.fresh_q_values(env.space, memory, None)
        np.testing.assert_allclose(q_table(policy, env, jnp.arange(6)), expected, atol=1e-5)


@pytest.mark.parametrize(
    "build, name, kind",
    [
        (lambda: envs.random_mdp(0, 4), "lsvi-adaptive", "table"),
        (lambda: envs.random_mdp(0, 4), "lsvi-ucb", "table"),
        (lambda: envs.random_mdp(0, 4), "sarsa", "sparse"),
        (lambda: envs.navigation(2), "lsvi-ucb", "linear"),
        (lambda: envs.puddle_world("radial", 3), "lsvi-adaptive", "linear"),
        (lambda: envs.puddle_world("radial", 5), "lsvi-adaptive", "replay"),
        (lambda: envs.puddle_world(side=3, tilings=2), "lsvi-adaptive", "replay"),
    ],
)
@slow
def test_every_form_of_features_keeps_its_q_values(x64, build, name, kind, tmp_path):
    env = build()
    states = jnp.arange(4) if isinstance(env, envs.FiniteEnv) else POINTS.astype(float)
    agent, memory = learned(env, name)
    for bonus in True, False:
        planner = agent if bonus or name == "sarsa" else agent.replace(bonus_scale=0)
        # Else lsvi-adaptive would add its penalty, which `test_caution` checks.
        source, keeps = (planner, True) if name == "lsvi-adaptive" else (agent, bonus)
        policy = reloaded(source.frozen(env.space, memory, bonus=keeps), tmp_path)
        gaps = q_table(policy, env, states) - planner.fresh_q_values(env.space, memory, states)
        # Without its bonus, a policy also leaves out the surcharge, which all actions share.
        np.testing.assert_allclose(gaps if bonus else gaps - gaps[0, 0], 0, atol=1e-8)
        assert policy.rule.kind == kind


@slow
def test_horizon_free_keeps_the_plan_in_force(env):
    agent, memory = learned(env, "horizon-free")
    expected = [agent.q_values(env.space, memory, state) for state in range(6)]
    found = q_table(agent.frozen(env.space, memory), env, jnp.arange(6))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"planner": "backups"}])
def test_the_cars_policy_takes_kilobytes(options):
    space, agent = envs.mountain_car(side=6).space, agents.lsvi_adaptive(**options)
    policy = jax.eval_shape(lambda: agent.frozen(space, agent.init(space), bonus=True))
    assert num_bytes(policy) < 19_000 < num_bytes(jax.eval_shape(agent.init, space)) / 90


@slow
def test_it_never_learns_in_run_sweep_driver_jit_and_vmap(env):
    agent = agents.make("lsvi-ucb", env, 20)
    many = jaxssp.sweep(env, agent, 3, 2, keep_state=True)
    stack = jax.jit(jax.vmap(lambda memory: agent.frozen(env.space, memory)))(many.agent_state)
    runs = jax.vmap(lambda p: jaxssp.run(env, p, KEY, 50, record=jaxssp.Record(1, 100)))(stack)
    for seed in range(3):
        policy = agent.frozen(env.space, many.take(seed).agent_state)
        table, steps = np.asarray(policy.policy(env.space, None)), runs.take(seed).trajectory
        assert_same(steps.action[steps.valid], table[steps.state[steps.valid]])
    swept = jaxssp.sweep(env, policy, 400, 20)
    expected = jaxssp.evaluate(env, policy)[int(env.reset(KEY))]
    assert swept.cost[:, -1].mean() / 20 == pytest.approx(expected, rel=0.03)
    assert (swept.plans == 1).all() and swept.settings["agent"] == "frozen lsvi-ucb"
    driver = jaxssp.Driver(policy, env)
    driver.fit([0] * 9, [int(table[0])] * 9, [1e3] * 9, [0] * 9, [False] * 9)
    assert [driver.act(state) for state in range(6)] == table.tolist()
    with pytest.raises(ValueError, match="stack of policies needs"):
        jaxssp.run(env, stack, KEY, 1)
    with pytest.raises(ValueError, match=r"take\(0\)"):
        agent.frozen(env.space, many.agent_state)


@pytree
class Cheapest(agents.Agent):
    """It plays the action whose last step cost least."""

    def init(self, space):
        return jnp.zeros(space.num_actions)

    def plan(self, space, memory, key, state):
        return memory

    def act(self, space, memory, key, state):
        return memory.argmin()

    def observe(self, space, memory, step):
        return memory.at[step.action].set(step.cost), jnp.bool_(False)


def test_your_own_agent_freezes_too(env, tmp_path):
    memory, space = jnp.array([3.0, 1.0, 2.0]), envs.make_space(3, state=np.ones(2))
    table = reloaded(Cheapest().frozen(env.space, memory), tmp_path)
    assert table.policy(env.space, None).tolist() == [1] * 6
    whole = reloaded(Cheapest().frozen(space, memory), tmp_path, agent=Cheapest())
    assert whole.policy(space, None, POINTS).tolist() == [1] * 40
    with pytest.raises(ValueError, match="pass that agent as agent="):
        agents.load_policy(tmp_path / "policy.npz")


def test_a_policy_refuses_other_features_and_never_acts_on_nan(env):
    agent, memory = learned(env, "lsvi-ucb")
    policy = agent.frozen(env.space, memory, bonus=True)
    copied = envs.with_features(env, np.arange(6.0)[:, None])
    for other in envs.random_linear(0), copied:
        with pytest.raises(ValueError, match="this policy is for features"):
            jaxssp.evaluate(other, policy)
    rule = dataclasses.replace(policy.rule, weights=policy.rule.weights * jnp.nan)
    broken = dataclasses.replace(policy, rule=rule)
    assert jaxssp.run(env, broken, KEY, 20, record=1).status == Status.NOT_FINITE
    with pytest.raises(ValueError, match="NaN"):
        jaxssp.evaluate(env, broken)


def test_other_files_are_not_taken_for_policies(tmp_path):
    path = tmp_path / "other.npz"
    for arrays, message in [
        ({"cost": [1]}, "not a jaxssp policy"),
        ({"policy_version": 9}, "format is 9.*upgrade"),
        ({"policy_version": 1, "header": '{"name": "a", "kind": "linear"}'}, "weights"),
    ]:
        np.savez(path, **arrays)
        with pytest.raises(ValueError, match=message):
            agents.load_policy(path)
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(ValueError, match="not a whole"):
        agents.load_policy(path)


@pytest.mark.parametrize(
    "kind, value", [("table", 6.036476), ("linear", 6.7949108), ("sparse", 6.1648974)]
)
def test_stored_policies_of_version_1_act_as_they_did(kind, value):
    path = Path(__file__).parents[1] / "stored" / "policies-1" / f"{kind}.npz"
    env = envs.grid_3x4()
    env = envs.with_features(env, "radial", side=3) if kind == "linear" else env
    assert jaxssp.evaluate(env, agents.load_policy(path))[0] == pytest.approx(value, rel=1e-6)
