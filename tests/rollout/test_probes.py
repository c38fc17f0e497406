"""Probes see each recorded point, change nothing, and are kept like curves."""

import collections
import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_same

import jaxssp
from jaxssp import Record, agents, envs, probes
from jaxssp._sweep import _tiles
from jaxssp.experiment import Experiment, load_report

KEY = jax.random.key(0)
POINTS = [1, 4, 9, 20]
Pair = collections.namedtuple("Pair", ["weights", "draw"])
slow = pytest.mark.slow


def counted(env, agent, memory, key):
    own = Pair(memory.parameters, jax.random.uniform(key))
    return {"steps": memory.payments.steps, "ended": [memory.payments.episodes], "pair": own}


def without_probes(result):
    return dataclasses.replace(result, probes=None, settings=None)


def sweep(env, seeds, points, probe=counted, **options):
    options = {"tile_width": 4, "keep_state": True, "progress": False} | options
    record = Record(points, probe=probe)
    return jaxssp.sweep(env, agents.lsvi_adaptive(), seeds, points[-1], record=record, **options)


@slow
def test_a_probe_sees_the_memory_of_a_run_that_ended_there(x64, env):
    agent = agents.lsvi_adaptive()
    run = functools.partial(jaxssp.run, env, agent)
    keys = jax.random.split(KEY, 3)
    probed = jax.vmap(lambda key: run(key, 20, record=Record(POINTS, 200, counted)))(keys)
    plain = jax.vmap(lambda key: run(key, 20, record=Record(POINTS, 200)))(keys)
    jax.tree.map(np.testing.assert_allclose, without_probes(probed), without_probes(plain))
    ends = [np.flatnonzero(goals)[np.subtract(POINTS, 1)] + 1 for goals in plain.trajectory.at_goal]
    assert_same((probed.step_counts, probed.probes["steps"]), (np.array(ends), np.array(ends)))
    shorter = run(keys[1], 9, record=1).agent_state.parameters
    np.testing.assert_allclose(probed.probes["pair"].weights[1, 2], shorter)
    assert len(np.unique(probed.probes["pair"].draw)) == 12


@pytest.mark.parametrize("engine", ["fused", pytest.param("jax", marks=slow)])
def test_a_sweep_keeps_its_bits_and_resumes_its_probes_from_a_file(env, engine, tmp_path):
    whole = sweep(env, 6, POINTS, engine=engine)
    assert_same(without_probes(whole), without_probes(sweep(env, 6, POINTS, None, engine=engine)))
    assert_same(whole.probes["ended"], [np.tile(np.int32(POINTS), (6, 1))])
    assert_same(whole.probes["steps"], whole.step_counts)
    sweep(env, 3, POINTS[:2], engine=engine).save(tmp_path / "first.npz")
    first = jaxssp.load_result(tmp_path / "first.npz")
    assert_same(first.probes["pair"]["draw"], whole.probes["pair"].draw[:3, :2])
    resumed = sweep(env, 6, POINTS, resume=first)
    assert_same((resumed.probes, resumed.step_counts), (whole.probes, whole.step_counts))
    with pytest.raises(ValueError, match="has a probe"):
        sweep(env, 6, POINTS, None, resume=first)
    with pytest.raises(ValueError, match="another probe"):
        sweep(env, 6, POINTS, lambda env, agent, memory, key: 1.0, resume=first)


@pytest.mark.filterwarnings("ignore:.*seeds failed")
@pytest.mark.slow
def test_points_that_were_not_reached_are_marked_and_filled_later(env):
    whole = sweep(env, 6, POINTS)
    stopped = sweep(env, 6, POINTS, max_steps=int(np.median(whole.step_counts[:, 2])))
    missing = np.isnan(stopped.cost)
    assert 0 < missing[:, 2].sum() < 6 and (stopped.step_counts[missing] == -1).all()
    assert_same(np.isnan(stopped.probes["pair"].draw), missing)
    assert_same(sweep(env, 6, POINTS, resume=stopped).probes, whole.probes)


@slow
def test_a_probe_reads_todays_values(env):
    def priced(env, agent, memory, key):
        return jnp.float32(price)

    for price in 1.0, 5.0:
        assert (sweep(env, 2, [2], priced).probes == price).all()
        one = jaxssp.run(env, agents.uniform(), KEY, 2, record=Record(probe=priced))
        assert one.probes.tolist() == [price] * 2


def test_a_bad_or_a_huge_probe_is_refused_at_once(env):
    with pytest.raises(TypeError, match="probe must be a function"):
        sweep(env, 2, POINTS, "value")
    with pytest.raises(TypeError, match="must return numbers"):
        sweep(env, 2, POINTS, lambda env, agent, memory, key: "text")
    with pytest.raises(MemoryError, match="record fewer points"):
        sweep(env, 1000, POINTS, lambda env, agent, memory, key: jnp.zeros(2**30))


@slow
def test_the_best_policy_of_a_run_is_kept_and_its_value_is_exact(tmp_path):
    def keep(env, agent, memory, key):
        return probes.policy_value(env, agent, memory, key), agent.frozen(env.space, memory)

    env = envs.gridworld("S..\nS5G")
    sweep(env, 2, POINTS, keep).save(tmp_path / "run.npz")
    values, policies = jaxssp.load_result(tmp_path / "run.npz").take(1).probes
    for point, value in enumerate(values):
        policy = jax.tree.map(lambda x, point=point: x[point], policies)
        assert value == pytest.approx(jaxssp.evaluate(env, policy)[[0, 3]].mean(), rel=1e-4)
    assert np.isfinite(values[-1]) and len(set(values)) > 1


@slow
def test_the_value_by_rollouts_is_infinite_if_one_is_cut_off():
    env = envs.from_arrays([[[0.75, 0.25]]], [[2.0]])
    value = functools.partial(probes.policy_value, env, agents.uniform(), (), KEY)
    assert value() == pytest.approx(8)
    assert value(num_episodes=2000) == pytest.approx(8, rel=0.06)
    assert value(num_episodes=2000, max_steps=5) == np.inf


@pytest.mark.parametrize("scale", [0.0, 3.0])
@slow
def test_optimism_agrees_with_the_solver(x64, env, scale):
    agent, best = agents.make("lsvi-ucb", env, 300, bonus_scale=scale), jaxssp.solve(env)
    record = Record(1, probe=probes.optimism)
    result = jaxssp.sweep(env, agent, 12, 300, record=record, keep_state=True)
    for seed in map(result.take, range(12)):
        found = np.array([agent.q_values(env.space, seed.agent_state, s) for s in range(6)])
        assert seed.probes["excess"][0] == pytest.approx((found - best.q_values).max(), abs=1e-6)
        assert seed.probes["everywhere"][0] == (found <= best.q_values).all()
        starts = np.asarray(env._initial_states)[np.diff(env._initial_cdf, prepend=0) > 0]
        assert seed.probes["at_start"][0] == (found.min(1) <= best.values)[starts].all()
    assert result.probes["everywhere"].all() == (scale > 0)
    with pytest.raises(ValueError, match="needs Q"):
        jaxssp.run(envs.pendulum(), agents.sarsa(), KEY, 1, record=record)


@slow
def test_an_experiment_keeps_its_probes_through_checkpoints_and_growth(
    tmp_path, monkeypatch, computed
):
    def plan(seeds, points, probe=counted):
        return Experiment(
            ["detour"], ["lsvi-adaptive"], seeds, points[-1], record=points, tile_width=4,
            probe=probe, checkpoint_seconds=0,
        )  # fmt: skip

    def probes_of(report):
        return next(iter(report.results.values())).probes

    whole = probes_of(plan(6, POINTS).run(tmp_path / "whole"))
    with monkeypatch.context() as patch:
        chunks = _tiles.Tile.chunks

        def interrupted(tile):
            for number, episodes in enumerate(chunks(tile)):
                yield episodes
                if number == 1:
                    raise KeyboardInterrupt

        patch.setattr(_tiles.Tile, "chunks", interrupted)
        with pytest.raises(KeyboardInterrupt):
            plan(3, POINTS[:3]).run(tmp_path / "parts")
    assert list(tmp_path.rglob("running-*"))
    plan(3, POINTS[:3]).run(tmp_path / "parts")
    assert_same(probes_of(plan(6, POINTS).run(tmp_path / "parts")), whole)
    computed.clear()
    assert_same(probes_of(plan(6, POINTS).run(tmp_path / "parts")), whole)
    assert not computed
    with pytest.warns(UserWarning, match="computed again.*another probe"):
        plan(6, POINTS, "policy-value").run(tmp_path / "parts").write(tmp_path / "parts")
    assert probes_of(load_report(tmp_path / "parts")).shape == (6, 4)
    assert (tmp_path / "parts/plots/probe-detour.pdf").exists()
