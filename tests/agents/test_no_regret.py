"""lsvi-adaptive's replay on problems that punish too little exploring, and too much."""

import functools

import jax
import numpy as np
import pytest

import jaxssp
from jaxssp import agents, envs, probes

pytestmark = pytest.mark.slow

REPLAY = agents.lsvi_adaptive(planner="replay")


def on_features(table, rotated=False):
    features = np.eye(table.num_states)
    if rotated:
        features = np.linalg.qr(np.random.default_rng(0).normal(size=features.shape))[0]
    return envs.with_features(table, features)


@pytest.mark.parametrize("rotated", [False, True])
def test_no_seed_keeps_to_the_taxi_after_a_bad_start(rotated):
    """A seed that did, at one of the four stops, would add 375 in the last 500 episodes."""
    env = on_features(envs.lottery(stops=4), rotated)
    regret = jaxssp.sweep(env, REPLAY, 8, 3000, record=6).pseudo_regret
    assert (regret[:, -1] - regret[:, -2]).max() < 40 and regret[:, -1].mean() < 350


def test_doubt_draws_the_agent_along_a_corridor():
    """Without a bonus that travels, a seed adds 2 an episode for good."""
    env = on_features(envs.lottery(stops=1, distance=10, fare=12))
    regret = jaxssp.sweep(env, REPLAY, 8, 3000, record=6).pseudo_regret
    assert (regret[:, -1] - regret[:, -2]).max() < 40


def test_two_slips_do_not_hide_the_path_through_the_sea():
    """A seed that has not found it pays 0.35 an episode. Without the bonus's last term, some do."""
    regret = jaxssp.sweep(on_features(envs.deep_sea()), REPLAY, 64, 1000, record=2).pseudo_regret
    assert (regret[:, 1] - regret[:, 0]).max() < 50


def test_a_cheap_wait_does_not_hold_replay():
    for wait in 0, 0.01, 0.3, 1:
        env = envs.from_arrays([[[1, 0], [0.9, 0.1]]], [[wait, 2]], layout="SAS")
        result = jaxssp.sweep(env, REPLAY, 8, 100, record=1, max_steps=20_000)
        assert (result.status == 0).all() and result.pseudo_regret.max() < 500


def test_the_bonus_makes_replay_optimistic_at_the_start():
    env, record = on_features(envs.lottery(stops=4)), jaxssp.Record(1, probe=probes.optimism)
    run = functools.partial(jaxssp.sweep, env, num_seeds=8, num_episodes=3000, record=record)
    hopeful, plain = (run(agent=a).probes for a in (REPLAY, REPLAY.replace(bonus_scale=0.0)))
    assert hopeful["at_start"].mean() > 0.8 and plain["at_start"].mean() < 0.3
    assert np.isfinite(jax.device_get(hopeful["excess"])).all()
