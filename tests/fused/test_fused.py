"""The fused engine against its definition, which is the JAX rollout."""

import dataclasses

import jax
import numpy as np
import pytest
from oracles import assert_same, random_factors, unchecked

import jaxssp
from jaxssp import Status, agents, envs
from jaxssp._fused import _runs
from jaxssp._rollout._run import make_job
from jaxssp._sweep import _sizing, _tiles
from jaxssp.envs._readers import _factors
from jaxssp.experiment import Experiment

pytestmark = pytest.mark.filterwarnings("ignore:.*seeds failed", "ignore:.*norm about 1")

SEEDS, EPISODES = 19, 60  # The last vector of seeds is partly padding.
RECORD = jaxssp.Record([1, 7, 30], steps=256)
START = np.array([0.2, 0, 0.3, 0, 0.1, 0.4])


def problem(seed, masked=True):
    """All have one shape, so that they share a kernel and a program."""
    features, theta, mu = random_factors(seed, states=6)
    if masked:
        features[[0, 2, 2, 5], [0, 1, 2, 0]] = 0
    return envs.from_factors(features, theta, mu, START)


def misspecified(seed):
    """Signed features, in which the problem is not linear, so that the backup may expand."""
    features = np.random.default_rng(seed).normal(size=(6, 3, 3)) * [3, 1, 0.3] + 1
    return envs.with_features(problem(seed), features)


def make(env, name="lsvi-ucb", **options):
    return agents.make(name, env, EPISODES, max_horizon=512, **options)


def sweep(env, agent, engine, seeds=SEEDS, **options):
    options = {"record": RECORD, "tile_width": 20, "keep_state": True, "progress": False} | options
    return jaxssp.sweep(env, agent, seeds, EPISODES, engine=engine, **options)


def arrays(result):
    """All of a result. A plan may settle a block earlier or later, so its layers are spelt out."""
    clock = result.state.agent_state
    if not hasattr(clock, "learner"):
        return dataclasses.replace(result, settings=None)
    table, depth = clock.learner.layers.table, clock.learner.layers.depth
    rows = np.arange(table.shape[1])
    assert not table[rows >= depth[:, None]].any()
    layers = np.take_along_axis(table, np.minimum(rows, depth[:, None] - 1)[..., None], axis=1)
    clock = dataclasses.replace(clock, learner=dataclasses.replace(clock.learner, layers=layers))
    state = dataclasses.replace(result.state, agent_state=clock)
    return dataclasses.replace(result, state=state, settings=None)


def agreed(env, agent, **options):
    """The fused result, once every array of it is found equal to JAX's, but for rounding."""
    fused, definition = (sweep(env, agent, engine, **options) for engine in ("fused", "jax"))
    assert (fused.settings["engine"], definition.settings["engine"]) == ("fused", "jax")

    def compare(path, found, expected):
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, 1e-8, 1e-8, err_msg=jax.tree_util.keystr(path))

    jax.tree.map_with_path(compare, arrays(fused), arrays(definition))
    return fused


@pytest.mark.parametrize(
    "static",
    [
        {},
        {"replan": "doubling"},
        {"planner": "fixed-point"},
        {"planner": "fixed-point", "replan": "doubling", "confidence": "theory"},
    ],
    ids=str,
)
@pytest.mark.slow
def test_the_engines_agree_on_random_problems_and_settings(x64, static):
    rng, missed = np.random.default_rng(0), 0
    for seed, horizon in enumerate([None, 1, 3, 8, 11, None]):
        env = problem(seed, masked=seed < 5)
        numbers = ("bonus_scale", "regularizer", "clip_factor", "terminal_factor")
        options = dict(zip(numbers, rng.uniform(0.2, 2.5, 4), strict=True))
        agent = make(env, horizon=horizon, theory_constant=0.05, **options, **static)
        result = agreed(env, agent)
        assert not result.status.any()
        missed += result.missed_intervals.sum()
    assert missed > 0


@pytest.mark.parametrize("exploration", ["bonus", "thompson"])
@pytest.mark.slow
def test_the_engines_agree_on_the_adaptive_agent(x64, exploration):
    rng = np.random.default_rng(0)
    for env in problem(0), problem(1), problem(2, masked=False), misspecified(3):
        numbers = ("bonus_scale", "regularizer", "range_factor", "replan_after")
        options = dict(zip(numbers, rng.uniform(0.3, 1.5, 4), strict=True))
        agent = agents.lsvi_adaptive(exploration=exploration, **options)
        assert not agreed(env, agent).status.any()


@pytest.mark.slow
def test_the_engines_agree_on_plain_backups_copies_free_steps_and_random_actions(x64):
    given = np.random.default_rng(0).random((6, 2))
    features, _, mu = random_factors(0, states=6, goal=0.1)
    features[[0, 2], [0, 1]] = 0
    prices = np.random.default_rng(0).integers(0, 3, (6, 3))
    env = envs.with_features(envs.from_arrays(features @ mu.T, prices, START, layout="SAS"), given)
    agreed(env, make(env))
    result = agreed(env, agents.lsvi_adaptive())
    assert not result.status.any() and result.agent_state.fit.estimate.root.shape[1:] == (3, 2, 2)
    with pytest.raises(ValueError, match="only on sparse features"):
        sweep(env, agents.lsvi_adaptive(planner="replay"), "fused")


@pytest.mark.parametrize("actions, dim", [(2, 8), (8, 8), (2, 5), (8, 5)])
@pytest.mark.slow
def test_the_engines_agree_at_other_sizes(x64, actions, dim):
    env = envs.from_factors(*random_factors(0, states=9, actions=actions, dim=dim))
    for agent in make(env), make(env, planner="fixed-point"), agents.lsvi_adaptive():
        assert not agreed(env, agent).status.any()


@pytest.mark.slow
def test_the_recursion_without_shortlists_agrees_and_has_the_same_bits(x64, monkeypatch):
    sizes = _runs.WholeRuns.sizes
    for env in problem(0), misspecified(1):
        agent = make(env, regularizer=0.05, horizon=40)
        with_lists = sweep(env, agent, "fused", max_steps=300)
        with monkeypatch.context() as patch:
            patch.setattr(_runs.WholeRuns, "sizes", lambda *a: sizes(*a) | {"SHORTLISTS": 0})
            without = agreed(env, agent, max_steps=300)
        assert_same(*(dataclasses.replace(r, settings=None) for r in (without, with_lists)))


@pytest.mark.slow
def test_the_engines_agree_on_a_cost_for_each_transition(x64):
    features, _, mu = random_factors(0, states=6)
    prices = np.random.default_rng(0).integers(0, 4, (6, 3, 7))
    env = envs.from_arrays(features @ mu.T, prices, START, features=features)
    for agent in make(env), agents.lsvi_adaptive():
        assert set(np.unique(agreed(env, agent).trajectory.cost)) == {0, 1, 2, 3}


@pytest.mark.slow
def test_the_engines_agree_where_newton_steps_fail(x64):
    fallbacks = plans = 0
    for seed in range(8):
        env = misspecified(seed)
        agent = make(env, planner="fixed-point", regularizer=0.01, bonus_scale=0.3, horizon=12)
        result = agreed(env, agent, max_steps=300)
        fallbacks += result.diagnostics["fallback_plans"].sum()
        plans += result.plans.sum()
    assert 0 < fallbacks < plans / 10


@pytest.mark.slow
def test_the_engines_agree_where_the_recursion_does_not_settle(x64):
    still_moving = 0
    for seed in range(8):
        env = misspecified(seed)
        agent = make(env, regularizer=0.01, bonus_scale=0.3, horizon=40)
        layers = agreed(env, agent, max_steps=300).agent_state.learner.layers
        changes = np.abs(layers.table[:, 39] - layers.table[:, 38]).max(axis=1)
        still_moving += np.sum((layers.depth == 40) & (changes > 1e-3))
    assert still_moving


@pytest.mark.slow
def test_the_engines_agree_on_the_gap_variant_and_on_factored_problems(x64, monkeypatch):
    monkeypatch.setattr(_factors, "_MAX_TABULATED", 0)
    env = problem(0)
    assert env._hub_cdf is not None
    assert agreed(env, make(env, "lsvi-ucb-gap")).settings["agent"] == "lsvi-ucb-gap"


@pytest.mark.slow
def test_the_engines_agree_without_an_optimum(x64):
    features, theta, mu = random_factors(0, states=6)
    env = envs.unchecked(features @ mu.T, features @ theta, features=features)
    assert agreed(env, make(problem(0))).regret is None


def test_the_engines_agree_on_how_seeds_fail(x64):
    env = problem(0)
    agent, gaps = make(env), np.array(env.reference.gaps)

    def statuses(env=env, agent=agent, **options):
        return set(agreed(env, agent, **options).status)

    limit = int(np.median(sweep(env, agent, "fused").steps))
    assert statuses(max_steps=limit) == {Status.COMPLETE, Status.STEP_LIMIT}
    assert statuses(agent=agent.replace(horizon=513)) == {Status.HORIZON_OVER_CAPACITY}
    for value, status in (np.inf, Status.DEAD_END), (np.nan, Status.NOT_FINITE):
        gaps[3] = value
        reference = dataclasses.replace(env.reference, gaps=gaps)
        assert statuses(dataclasses.replace(env, reference=reference)) == {status}
    space = dataclasses.replace(env.space, mask=env.space.mask.at[3].set(False))
    assert statuses(dataclasses.replace(env, space=space)) == {Status.INVALID_ACTION}
    space = dataclasses.replace(env.space, table=env.space.table.at[2, 0, 1].set(np.nan))
    assert (sweep(dataclasses.replace(env, space=space), agent, "fused").status == 2).all()
    for broken in {"regularizer": -1.0}, {"bonus_scale": np.inf}, {"terminal_cost": np.nan}:
        for engine in "fused", "jax":
            result = sweep(env, unchecked(agent, **broken), engine)
            assert (result.status == Status.NOT_FINITE).all() and not result.steps.any()


@pytest.mark.slow
def test_the_engines_agree_when_each_seed_has_its_own_problem(x64, tmp_path):
    family = [{"name": "detour", "per_seed": True}]
    fused, definition = (
        Experiment(family, ["lsvi-ucb"], 11, EPISODES, tile_width=11, engine=engine)
        .run(tmp_path / engine, progress=False)
        .results.popitem()[1]
        for engine in ("fused", "jax")
    )
    assert fused.settings["engine"] == "fused"
    np.testing.assert_allclose(fused.regret, definition.regret, atol=1e-9)


@pytest.mark.parametrize("replan", ["interval", "doubling"])
@pytest.mark.parametrize("planner", ["recursion", "fixed-point"])
@pytest.mark.slow
def test_neither_chunks_nor_neighbours_change_a_bit(monkeypatch, planner, replan):
    for env in problem(0), misspecified(1), envs.random_linear(0):
        agent = make(env, planner=planner, replan=replan, regularizer=0.05)
        whole = sweep(env, agent, "fused", max_steps=600)
        with monkeypatch.context() as patch:
            patch.setattr(_tiles, "_CHUNK_SECONDS", 0)
            alone = sweep(env, agent, "fused", 4, max_steps=600, tile_width=1)
        assert_same(*(dataclasses.replace(r, settings=None) for r in (alone, whole.take(slice(4)))))


@pytest.mark.slow
def test_a_checkpoint_inside_an_interval_loses_nothing(monkeypatch):
    env = envs.detour(0, slowness=2000)  # An episode outlasts the steps between two pauses.
    agent = agents.make("lsvi-ucb", env, 3, horizon=5000)
    whole = jaxssp.sweep(env, agent, 5, 3, engine="fused", keep_state=True)
    monkeypatch.setattr(_tiles, "_CHUNK_SECONDS", 0)
    paused = jaxssp.sweep(env, agent, 5, 3, engine="fused", keep_state=True)
    assert_same((paused.regret, paused.state), (whole.regret, whole.state))
    assert whole.steps.min() > 3 * 1024


@pytest.mark.parametrize("build", [envs.random_linear, envs.lower_bound])
@pytest.mark.slow
def test_in_float32_the_mean_regrets_agree(build):
    env = build()
    agent = agents.make("lsvi-ucb", env, 400)
    fused, definition = (
        jaxssp.sweep(env, agent, 64, 400, engine=engine).pseudo_regret[:, -1]
        for engine in ("fused", "jax")
    )
    assert abs(fused.mean() - definition.mean()) < definition.std() / np.sqrt(64)


@pytest.mark.slow
def test_a_long_float32_run_matches_float64():
    def finals():
        env = envs.lower_bound()
        agent = agents.make("lsvi-ucb", env, 64_000, bonus_scale=0.5, planner="fixed-point")
        result = jaxssp.sweep(env, agent, 64, 64_000, engine="fused", progress=False)
        np.testing.assert_array_equal(result.cost[:, -1], result.steps)
        return result.pseudo_regret[:, -1]

    single = finals()
    with jax.enable_x64(True):
        double = finals()
    assert np.median(single) == pytest.approx(np.median(double), rel=0.2)
    assert abs(single.mean() - double.mean()) < 2 * double.std() / np.sqrt(64)


@pytest.mark.parametrize(
    "build, name, options, reason",
    [
        (envs.detour, "uniform", {}, "not uniform"),
        (envs.grid_3x4, "lsvi-ucb", {}, "one-hot"),
        (envs.navigation, "lsvi-ucb", {}, "finite problem"),
        (lambda: envs.make("detour", cost_noise="uniform"), "lsvi-adaptive", {}, "cost noise"),
        (envs.detour, "lsvi-ucb", {"buffer_size": 5}, "at least the 6 states"),
        (lambda: envs.random_linear(dim=65), "lsvi-ucb", {}, "d ≤ "),
    ],
)
@pytest.mark.slow
def test_what_the_kernel_cannot_run_is_refused_with_the_reason(build, name, options, reason):
    env = build()
    with pytest.raises(ValueError, match=reason):
        jaxssp.sweep(env, agents.make(name, env, 5, **options), 2, 5, engine="fused")


@pytest.mark.parametrize(
    "known, option",
    [
        ({"words": {"planner": ("auto",), "exploration": ("bonus",)}}, "exploration='thompson'"),
        (
            {"numbers": ("bonus_scale", "noise_factor", "regularizer", *_runs.STORAGE)},
            "range_factor",
        ),
    ],
)
def test_an_option_that_the_kernel_does_not_know_runs_on_jax(env, monkeypatch, known, option):
    agent = agents.lsvi_adaptive(exploration="thompson")
    for name, value in known.items():
        monkeypatch.setattr(_runs.LeastSquaresRuns, name, value)
    job, _ = make_job(env, agent, 5, None, 1, None)
    assert _sizing.size(job, 0, 1, jax.devices(), engine="auto").engine == "jax"
    with pytest.raises(ValueError, match=f"does not know the option {option} of lsvi-adaptive"):
        jaxssp.sweep(env, agent, 2, 5, engine="fused")


@pytest.mark.slow
def test_auto_leaves_to_jax_what_is_too_large_for_the_kernel(env):
    def engine(env, horizon, **options):
        job, _ = make_job(env, agents.make("lsvi-ucb", env, 5, horizon=horizon), 5, None, 1, None)
        return _sizing.size(job, 0, 1, jax.devices(), engine="auto", **options).engine

    assert engine(env, 10**5) == "fused"
    assert engine(env, 10**5, max_memory=2e7) == "jax"
    assert engine(envs.random_linear(0, 8200, 4, 16), 10) == "jax"
