import dataclasses

import jax
import numpy as np
import pytest
from oracles import assert_same
from own_agents import KeepsItsKey

import jaxssp
from jaxssp import agents, envs
from jaxssp.agents._catalog import REVISIONS


def through_a_file(result, folder):
    result.save(folder / "a.npz")
    return jaxssp.load_result(folder / "a.npz")


def assert_equal_runs(found, expected):
    assert_same(*(dataclasses.replace(r, settings=None) for r in (found, expected)))


@pytest.mark.filterwarnings("ignore:.*seeds failed")
@pytest.mark.parametrize("engine", ["fused", "jax"])
def test_a_resumed_sweep_equals_a_long_one(env, tmp_path, engine):
    agent = agents.make("lsvi-ucb", env, 50)
    options = {"seed": 3, "tile_width": 4, "engine": engine, "keep_state": True}
    limit = int(np.median(jaxssp.sweep(env, agent, 6, 30, record=3, **options).steps))
    first = jaxssp.sweep(env, agent, 6, 30, max_steps=limit, record=3, **options)
    assert 0 < np.count_nonzero(first.status) < 6
    for earlier in first, through_a_file(first, tmp_path):
        found = jaxssp.sweep(env, agent, 9, 80, record=4, resume=earlier)
        assert found.episodes.tolist() == [10, 20, 30, 40, 60, 80]
        assert_equal_runs(found, jaxssp.sweep(env, agent, 9, 80, record=found.episodes, **options))


@pytest.mark.slow
def test_a_grown_buffer_and_a_trajectory_go_on(tmp_path):
    env = envs.navigation(2)
    agent = agents.make("lsvi-ucb", env, 50, buffer_size=256, replan="doubling")
    record = jaxssp.Record([150, 300], steps=900)
    first = jaxssp.sweep(env, agent, 2, 150, record=jaxssp.Record(1, 900), keep_state=True)
    assert first.agent_state.learner.data.count.max() > 256
    found = jaxssp.sweep(env, agent, 2, 300, record=1, resume=through_a_file(first, tmp_path))
    assert_equal_runs(found, jaxssp.sweep(env, agent, 2, 300, record=record, keep_state=True))


@pytest.mark.parametrize("name", ["lsvi-adaptive", "lsvi-ucb"])
@pytest.mark.slow
def test_a_loaded_agent_gives_its_policy_and_goes_on(env, tmp_path, name):
    agent, key = agents.make(name, env, 50), jax.random.key(0)
    kept = jaxssp.sweep(env, agent, 4, 50, keep_state=True)
    live, loaded = kept.take(1), through_a_file(kept, tmp_path).take(1)
    for read in agent.policy, lambda *both: agent.q_values(*both, 2):
        assert_same(*(read(env.space, result.agent_state) for result in (live, loaded)))
    assert_same(*(jaxssp.run(env, agent, key, 10, state=r.state).cost for r in (live, loaded)))
    with pytest.raises(ValueError, match="not one seed's of this agent"):
        agents.psrl().policy(env.space, loaded.agent_state)


def test_other_work_is_refused_by_name(env):
    agent = agents.make("lsvi-ucb", env, 50)
    first = jaxssp.sweep(env, agent, 4, 50, keep_state=True)
    for changes, message in [
        ({"env": envs.detour(1)}, "another problem"),
        ({"env": envs.with_cost_noise(env, "uniform")}, "another problem"),
        ({"agent": agents.psrl()}, "agent = lsvi-ucb, not psrl"),
        ({"agent": agents.make("lsvi-ucb", env, 500)}, "to go on, set horizon = "),
        ({"seed": 1}, "seed = 0, not 1"),
        ({"engine": "jax"}, "engine = fused"),
        ({"num_episodes": 10}, "are totals"),
        ({"resume": first.take([1, 2])}, "all the seeds"),
        ({"resume": dataclasses.replace(first, state=None)}, "keep_state=True"),
    ]:
        arguments = {
            "env": env,
            "agent": agent,
            "num_seeds": 4,
            "num_episodes": 60,
            "resume": first,
        }
        with pytest.raises(ValueError, match=message):
            jaxssp.sweep(**arguments | changes)


@pytest.mark.slow
def test_a_key_in_an_agents_memory_is_saved(env, tmp_path):
    first = through_a_file(
        jaxssp.sweep(env, KeepsItsKey(), 3, 5, tile_width=2, keep_state=True), tmp_path
    )
    found = jaxssp.sweep(env, KeepsItsKey(), 3, 10, resume=first)
    assert_same(found.cost, jaxssp.sweep(env, KeepsItsKey(), 3, 10, tile_width=2).cost)


@pytest.mark.slow
def test_a_state_of_an_older_revision_gives_its_policy_but_never_goes_on(
    env, tmp_path, monkeypatch
):
    agent = agents.lsvi_adaptive()
    first = through_a_file(jaxssp.sweep(env, agent, 4, 50, keep_state=True), tmp_path)
    policy = agent.policy(env.space, first.take(0).agent_state)
    monkeypatch.setitem(REVISIONS, "lsvi-adaptive", 99)
    assert_same(agent.policy(env.space, first.take(0).agent_state), policy)
    with pytest.raises(ValueError, match=r"of revision \d of its agent, which is now at 99"):
        jaxssp.sweep(env, agent, 4, 60, resume=first)
    with pytest.raises(ValueError, match="now at 99"):
        jaxssp.run(env, agent, jax.random.key(0), 1, state=first.take(0).state)
