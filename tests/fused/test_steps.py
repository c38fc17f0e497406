"""The kernel's single steps against their definition, which is the JAX rollout."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_same, random_factors

import jaxssp
from jaxssp import Status, _fused, agents, envs
from jaxssp._rollout._run import make_job
from jaxssp._sweep import _sweep, _tiles, _trial
from jaxssp.experiment import Experiment

pytestmark = pytest.mark.filterwarnings("ignore:.*seeds failed")
slow = pytest.mark.slow


def sweep(env, agent, engine, seeds=5, episodes=30, **options):
    options = {"record": jaxssp.Record([1, 7], steps=64), "tile_width": 6} | options
    result = jaxssp.sweep(env, agent, seeds, episodes, engine=engine, keep_state=True, **options)
    assert result.settings["engine"] == engine
    return result


def bare(result):
    """A result's arrays, with keys as their words."""
    return jax.tree.map(
        lambda x: jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x,
        dataclasses.replace(result, settings=None),
    )


def agreed(env, agent, *sizes, **options):
    """The fused result, once every array of it is found equal to JAX's, but for rounding."""
    fused, definition = (sweep(env, agent, e, *sizes, **options) for e in ("fused", "jax"))

    def compare(path, found, expected):
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, 1e-7, 1e-7, err_msg=jax.tree_util.keystr(path))

    jax.tree.map_with_path(compare, bare(fused), bare(definition))
    return fused


def walk(features):
    """A user's own problem: its state holds a key, its actions vary, and some steps are free."""

    def reset(key):
        return {"x": jax.random.uniform(key, (2,), jnp.float32).astype(float) / 4, "key": key}

    def sample(key, state, action):
        noise = jax.random.uniform(key, (2,), jnp.float32) - 0.5
        push = jnp.array([[1, 0], [0, 1], [-1, 0], [0, -1], [0, 0]])[action]
        return {"x": jnp.clip(state["x"] + 0.15 * push + 0.2 * noise, 0, 1), "key": key}

    return envs.from_functions(
        features=features.of(lambda state: state["x"]),
        reset=reset,
        sample=sample,
        cost=lambda state, action: jnp.where(action == 4, 0, 0.3 + state["x"][1] + 0.1 * action),
        is_goal=lambda state: state["x"].sum() > 1.5,
        action_mask=lambda state: (jnp.arange(5) != 0) | (state["x"][1] > 0.2),
        num_actions=5,
    )


def tiles():
    return envs.tile_features([0, 0], [1, 1], 3, tilings=3)


def hashed(has_values):
    """Indices that repeat, within a state and between its places, and values that may be 0."""

    def active(x):
        indices = (jnp.array([3, 5, 7, 9]) * x[np.array([0, 1, 0, 1])]).astype(int) % 15
        return (
            (indices, jnp.maximum(jnp.array([1, x[0], x[1] - 0.3, 2]), 0) * -1)
            if has_values
            else indices
        )

    return envs.sparse_features(active, 15)


def table(seed=0):
    features, theta, mu = random_factors(seed, states=6)
    features[[0, 2], [0, 1]] = 0
    return envs.with_features(envs.from_factors(features, theta, mu, np.full(6, 1 / 6)), None)


@pytest.mark.parametrize(
    "features",
    [tiles, *(pytest.param(functools.partial(hashed, v), marks=slow) for v in (False, True))],
    ids=["tiles", "repeats", "values"],
)
def test_replay_agrees_on_a_users_problem(x64, features):
    env = walk(features())
    for scale in 1.0, 0.0, 2.5:
        result = agreed(env, agents.lsvi_adaptive(bonus_scale=scale, buffer_size=100))
        assert result.settings["method"] == "replay" and not result.status.any()
        assert result.steps.min() > 200  # So the ring has wrapped.


@slow
def test_replay_agrees_on_one_hot_features_with_regret_and_random_costs(x64):
    env = envs.with_cost_noise(table(), "uniform")
    result = agreed(env, agents.lsvi_adaptive(planner="replay"), 5, 200)
    assert result.pseudo_regret[:, -1].all()


@slow
def test_replay_agrees_where_an_episode_is_overdue(x64):
    env = envs.mountain_car("tiles", 1, tilings=1)  # With so few tiles, only chance gets it out.
    result = agreed(env, agents.lsvi_adaptive(planner="replay"), 3, 1, max_steps=400, record=1)
    assert result.agent_state.payments.foreign_steps.min() > 10


def corridors():
    return envs.gridworld("S..~.\n.#5#.\n.~..G", slip=0.2, costs={"~": 1e-4})


@pytest.mark.parametrize("build", [table, pytest.param(corridors, marks=slow)])
def test_least_squares_agrees_on_a_table(x64, build):
    # Without noise in the costs, actions would tie, and rounding would choose.
    env, rng = envs.with_cost_noise(build(), "uniform"), np.random.default_rng(0)
    for _ in range(3):
        numbers = "bonus_scale", "regularizer", "noise_factor", "range_factor", "replan_after"
        agent = agents.lsvi_adaptive(**dict(zip(numbers, rng.uniform(0.1, 2, 5), strict=True)))
        result = agreed(env, agent, 5, 200)
        assert not result.status.any() and result.plans.min() > 5


@slow
def test_the_engines_agree_where_a_pair_has_no_slot_left(x64):
    env = envs.with_cost_noise(table(), "uniform")
    assert (agreed(env, agents.lsvi_adaptive(slots=2)).status == Status.SLOTS_FULL).all()


def linear(seed, masked=True):
    features, theta, mu = random_factors(seed, states=6)
    if masked:
        features[[0, 2], [0, 1]] = 0
    return envs.from_factors(features, theta, mu, np.full(6, 1 / 6))


@pytest.mark.parametrize(
    "static",
    [
        {},
        pytest.param({"max_counts": 0, "buffer_size": 256}, marks=slow),
        pytest.param({"replan": "doubling", "search_steps": 7, "radius": 0.7}, marks=slow),
        pytest.param({"refresh": None, "iota": 2.0, "doubling_factor": 1.5}, marks=slow),
        pytest.param({"confidence": "theory", "bonus_scale": 1e-5, "max_pairs": 5}, marks=slow),
    ],
    ids=str,
)
def test_horizon_free_agrees(x64, static):
    rng = np.random.default_rng(0)
    for env in linear(0), linear(1, masked=False):
        numbers = "bonus_scale", "first_bound", "cost_scale", "cost_floor"
        options = dict(zip(numbers, rng.uniform(0.1, [1, 1, 2, 0.5]), strict=True))
        result = agreed(env, agents.make("horizon-free", env, 80, **options | static), 5, 80)
        assert result.plans.min() > 5 and result.steps.min() > 256


@slow
def test_horizon_free_agrees_on_continuous_states(x64):
    env = envs.navigation()
    assert not agreed(env, agents.make("horizon-free", env, 30, buffer_size=256), 3).status.any()


@slow
def test_the_engines_agree_on_how_seeds_fail(x64, monkeypatch):
    monkeypatch.setattr(_sweep, "warn_of_misfit", lambda agent, env: None)  # It would refuse.

    def statuses(env, **options):
        agent = agents.lsvi_adaptive(planner="replay")
        fused, definition = (sweep(env, agent, e, **options) for e in ("fused", "jax"))
        assert_same(*((r.status, r.steps, r.step_counts) for r in (fused, definition)))
        return set(fused.status)

    for outside in -1, 4:
        cell = envs.sparse_features(lambda x, n=outside: jnp.where(x[0] > 0.5, n, x[1] > 0.5), 4)
        assert statuses(walk(cell)) == {Status.NOT_FINITE}
    env = table()
    assert statuses(env, max_steps=37) == {Status.STEP_LIMIT}
    gaps = np.array(env.reference.gaps)
    for value, status in (np.inf, Status.DEAD_END), (np.nan, Status.NOT_FINITE):
        gaps[3] = value
        reference = dataclasses.replace(env.reference, gaps=gaps)
        assert statuses(dataclasses.replace(env, reference=reference)) == {status}
    space = dataclasses.replace(env.space, mask=env.space.mask.at[3].set(False))
    assert Status.INVALID_ACTION in statuses(dataclasses.replace(env, space=space))


@slow
def test_neither_pauses_nor_resuming_change_a_bit(monkeypatch):
    env, agent = walk(hashed(True)), agents.lsvi_adaptive(buffer_size=100)
    whole = sweep(env, agent, "fused")
    monkeypatch.setattr(_tiles, "_CHUNK_SECONDS", 0)
    begun = sweep(env, agent, "fused", 3, 7, max_steps=45)
    assert_same(bare(sweep(env, agent, "fused", resume=begun)), bare(whole))


@slow
def test_the_engines_agree_with_settings_and_a_problem_for_each_lane(x64, tmp_path):
    problems = [{"name": "random-mdp", "per_seed": True}]
    learners = [{"name": "lsvi-adaptive", "planner": "replay", "bonus_scale": [0.5, 2]}]
    fused, definition = (
        Experiment(problems, learners, 3, 40, engine=engine).run(tmp_path / engine).results.values()
        for engine in ("fused", "jax")
    )
    for found, expected in zip(fused, definition, strict=True):
        assert found.settings["engine"] == "fused"
        np.testing.assert_allclose(found.regret, expected.regret, atol=1e-9)


@slow
@pytest.mark.parametrize(
    "build, name",
    [(envs.navigation, "horizon-free"), (lambda: walk(hashed(True)), "lsvi-adaptive")],
)
def test_the_trial_for_a_card_runs_the_same_kernel_and_passes(build, name):
    """The doctor's test tries the other agents."""
    env, device = build(), jax.devices()[0]
    job, _ = make_job(env, agents.make(name, env, 5), 5, None, 1, None)
    kernel = _fused.kernel_for(job, device, own_problems=False)
    example = _trial._lanes(kernel, _trial._words(kernel, job.agent)).job
    assert _fused.kernel_for(example, device, own_problems=False) is kernel
    assert _trial.judge(kernel, job.agent, device).passed


@slow
@pytest.mark.parametrize("name", ["lsvi-adaptive", "horizon-free"])
def test_on_tables_alone_neither_the_width_nor_pauses_change_a_bit(monkeypatch, name):
    env = corridors() if name == "lsvi-adaptive" else linear(0)
    agent = agents.make(name, env)
    whole = sweep(env, agent, "fused")
    monkeypatch.setattr(_tiles, "_CHUNK_SECONDS", 0)
    assert_same(bare(sweep(env, agent, "fused", tile_width=1)), bare(whole))


@slow
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU promises no bits")
def test_a_cell_never_mixes_widths_where_xla_simulates(computed, tmp_path):
    def run(seeds, width):
        plan = Experiment(["puddle-world"], ["lsvi-adaptive"], seeds, 2, tile_width=width)
        computed.clear()
        (result,) = plan.run(tmp_path).results.values()
        return result.settings["engine"], result.settings["tile_width"], sorted(computed)

    assert run(2, 2) == ("fused", 2, [0, 1])
    assert run(3, None) == ("fused", 2, [2])
    with pytest.warns(UserWarning, match="tile_width"):
        assert run(4, 1) == ("fused", 1, [0, 1, 2, 3])


@slow
def test_a_simulator_is_given_only_available_actions_even_for_seeds_that_have_stopped():
    seen = []

    def sample(key, state, action):
        jax.debug.callback(lambda *pair: seen.append(tuple(map(int, pair))), state, action)
        return state + 1

    env = envs.from_functions(
        features=envs.sparse_features(lambda state: state, 40),
        sample=sample,
        cost=lambda state, action: 1.0,
        is_goal=lambda state: state == 3,
        reset=lambda key: jnp.int32(0),
        action_mask=lambda state: jnp.arange(2) != state % 2,
        num_actions=2,
    )
    seen.clear()
    sweep(env, agents.lsvi_adaptive(), "fused", 1, 1, record=1, max_steps=2, tile_width=2)
    assert {(0, 1), (1, 0), (2, 1)} <= set(seen) and not {(0, 0), (1, 1), (2, 0)} & set(seen)
