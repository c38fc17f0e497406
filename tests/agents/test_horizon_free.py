import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import random_factors, steps_of

import jaxssp
from jaxssp import Status, agents, envs
from jaxssp.agents._horizon_free._optimistic_search import Actions

KEY = jax.random.key(0)
AGENT = agents.horizon_free()


def set_of(agent, env, memory, bound, state=0):
    return agent._confidence_set(env.space, memory, Actions.at(env.space, state), bound)


def search(agent, env, omega, state):
    return agent._search(
        omega, Actions.at(env.space, state), jnp.zeros(env.dim), agent.search_steps
    )


def memory_of(agent, env, history):
    """The agent's memory after `history`, a list of steps, without running it."""
    counts = np.zeros((env.num_states + 1, env.num_actions, env.num_states), np.int32)
    for step in history:
        counts[step.next_state, step.action, step.state] += 1
    return with_counts(agent, env, counts)


def with_counts(agent, env, counts):
    memory = agent.init(env.space)
    visits = counts.sum(0)
    costs = agents.blocks.Sum(visits * env.costs.T, 0.0)
    history = dataclasses.replace(memory.history, visits=visits, costs=costs, arrivals=counts[:-1])
    return dataclasses.replace(memory, history=history)


def raw(env, history):
    """φ, c and φ(s', ·) of each step. The goal's features are zero, and a missing action's NaN."""
    features, mask = jax.jit(env.features), jax.jit(env.action_mask)
    phi = np.array([features(s.state)[s.action] for s in history])
    following = [
        np.where(mask(s.next_state)[:, None], features(s.next_state), np.nan) * ~s.at_goal
        for s in history
    ]
    return phi, np.array([s.cost for s in history]), np.array(following)


def literal_sides(steps, directions, w, bound, iota):
    """Both sides of each constraint, summed over the raw steps."""
    phi, costs, following = steps
    errors = phi @ w - costs - np.clip(np.nanmin(following @ w, axis=1), 0, 2 * bound)
    terms = np.clip(directions @ phi.T, -1, 1) * errors
    return terms.sum(1), np.sqrt(iota * (terms**2).sum(1)) + bound * iota


@pytest.mark.parametrize("refresh", [None, 0.04])
@pytest.mark.slow
def test_the_run_follows_the_outer_loop(x64, refresh):
    features, theta, mu = random_factors(0)
    env, agent = (
        envs.from_factors(features, theta, mu, [0.9, 0.1, 0, 0, 0]),
        agents.horizon_free(refresh=refresh),
    )
    result = jaxssp.run(env, agent, KEY, 80, record=jaxssp.Record(steps=1000))
    history = steps_of(result.trajectory)
    plan, observe = jax.jit(type(agent).plan), jax.jit(type(agent).observe)
    memory, causes, cause = agent.init(env.space), [], "episode"
    phi = np.array([features[s.state, s.action] for s in history])
    for t, step in enumerate(history):
        if cause:
            memory, planned = plan(agent, env.space, memory, KEY, step.state), t
            w, bound = np.asarray(memory.weights), float(memory.bound)
            projections = phi @ np.asarray(memory.directions)
            statistic = 1 + np.vstack(
                [0 * projections[0], projections.clip(-1, 1) * projections]
            ).cumsum(0)
            causes.append(cause)
            assert (features[step.state] @ w).min() <= bound
        assert step.action == (features[step.state] @ w).argmin()
        memory, _ = observe(agent, env.space, memory, step)
        due = {
            "episode": step.at_goal
            and (
                refresh is None
                or t + 1 - planned > refresh * planned + 1e-9
                or step.upcoming != history[planned].state
            ),
            "doubling": (statistic[t + 1] > 2 * statistic[planned]).any(),
            "overestimate": (features[step.upcoming] @ w).min() >= 2 * bound,
        }
        cause = next((name for name in due if due[name]), None)
    for name in due:
        assert result.diagnostics[f"{name}_updates"] == causes.count(name)
    assert result.diagnostics["final_bound"] == bound > 1


def masked():
    features, theta, mu = random_factors(0)
    features[[0, 2], [0, 1]] = 0
    return envs.from_factors(features, theta, mu)


@pytest.mark.parametrize(
    "build, options",
    [
        (masked, {}),
        (masked, {"max_counts": 0}),
        (lambda: envs.with_cost_noise(masked(), "exponential"), {}),
        (lambda: envs.navigation(2), {}),
    ],
    ids=["counts", "samples", "random costs", "continuous"],
)
@pytest.mark.slow
def test_the_set_matches_the_raw_history(x64, build, options):
    env, agent = build(), agents.horizon_free(buffer_size=1024, **options)
    walk = jaxssp.run(env, agents.uniform(), KEY, 999, max_steps=600, record=jaxssp.Record(1, 700))
    memory = jax.lax.scan(
        lambda memory, step: (agent.observe(env.space, memory, step)[0], None),
        agent.init(env.space),
        walk.trajectory,
    )[0]
    steps = raw(env, steps_of(walk.trajectory))
    omega = jax.jit(set_of)(agent, env, memory, 2.0, env.reset(KEY))
    points, which = np.random.default_rng(0).normal(2, 3, (20, env.dim)), np.arange(20) * 3

    @jax.jit
    def derivatives(points):
        at, one = omega.evaluate(points), omega.evaluate(points[1:2])
        return at, omega.ratio_gradient(at, which), omega.total_slopes(one), omega.statistics()

    def sides(point):
        return np.array(
            literal_sides(steps, np.asarray(omega.directions), point, 2.0, float(omega.iota))
        )

    at, gradients, slopes, statistics = derivatives(points)
    for i, point in enumerate(points):
        np.testing.assert_allclose((at.total[i], at.allowed[i]), sides(point), atol=1e-8)
        up, down = (
            np.array([sides(point + h * axis) for axis in np.eye(env.dim)]) for h in (1e-6, -1e-6)
        )
        change = (np.abs(up[:, 0]) / up[:, 1] - np.abs(down[:, 0]) / down[:, 1]) / 2e-6
        np.testing.assert_allclose(gradients[i], change[:, which[i]], atol=1e-6)
        if i == 1:
            np.testing.assert_allclose(slopes, (up - down)[:, 0] / 2e-6, atol=1e-5)
    projections = steps[0] @ omega.directions.T
    np.testing.assert_allclose(statistics, 1 + (projections * projections.clip(-1, 1)).sum(0))


@pytest.mark.parametrize("noise", [None, "exponential"])
@pytest.mark.slow
def test_the_truth_stays_in_the_sampled_set_while_the_agent_learns(noise):
    features, theta, mu = random_factors(5, states=6, goal=0.4)
    env = envs.from_factors(features, theta, mu)
    truth, b_star = theta + jaxssp.solve(env).values @ mu[:-1], jaxssp.solve(env).b_star
    env = envs.with_cost_noise(env, noise) if noise else env
    agent = agents.horizon_free(max_counts=0, buffer_size=1024 if noise is None else 2048)
    violation = jax.jit(
        lambda memory: set_of(agent, env, memory, b_star).violation(np.array([truth, 2 * truth]))
    )
    for episodes in 30, 600:
        result = jaxssp.sweep(env, agent, 4, episodes, keep_state=True)
        found = np.array([violation(result.take(seed).agent_state) for seed in range(4)])
        assert (found[:, 0] <= 0).all() and not result.status.any()
    assert (found[:, 1] > 0).all() and result.steps.max() > 1024  # One buffer grew.
    assert (result.diagnostics["final_bound"] <= 2 * b_star).all()


@pytest.mark.slow
def test_it_learns_continuous_states_and_run_reports_a_full_buffer():
    env = envs.navigation(2)
    agent = agents.make("horizon-free", env, buffer_size=2048)
    result = jaxssp.run(env, agent, KEY, 200, record=2)
    uniform = jaxssp.run(env, agents.uniform(), KEY, 200, record=2)
    assert result.status == 0 and result.pseudo_regret[1] < 0.5 * uniform.pseudo_regret[1]
    full = jaxssp.run(env, agent, KEY, 2000, record=2)
    assert (full.status, full.steps) == (Status.BUFFER_FULL, 2048)


def test_slowness_stretches_the_hard_instance_and_keeps_its_values():
    quick, slow = (jaxssp.solve(envs.lower_bound(slowness=s)) for s in (1, 32))
    assert (slow.b_star, slow.t_star) == pytest.approx((quick.b_star, 32 * quick.t_star))


@pytest.mark.slow
def test_an_overestimate_asks_for_a_plan_even_at_the_next_start(env):
    agent = AGENT.replace(replan="doubling")
    memory = agent.init(env.space)
    step = agents.Transition(0, 0, 0.5, 6, jnp.bool_(True), 0, jnp.bool_(True))
    for level, expected in (1.9, False), (2.1, True):
        flat = type(memory)(**vars(memory) | {"weights": jnp.full(3, level)})
        assert agent.observe(env.space, flat, step)[1] == expected


@pytest.mark.slow
def test_the_grid_solver_equals_brute_force(x64):
    features, theta, mu = random_factors(3, dim=2)
    env = envs.from_factors(features, theta, mu)
    run = jaxssp.run(env, agents.uniform(), KEY, 40, record=jaxssp.Record(steps=400))
    history, agent = steps_of(run.trajectory), agents.horizon_free(solver="grid", resolution=0.2)
    omega = set_of(agent, env, memory_of(agent, env, history), 2.0)
    steps = raw(env, history)
    directions, iota, inside = np.asarray(omega.directions), float(omega.iota), []
    for point in itertools.product(np.arange(-25, 26) * 0.4, repeat=2):
        total, allowed = literal_sides(steps, directions, np.array(point), 2.0, iota)
        if np.hypot(*point) <= 6 * 2**0.5 and (np.abs(total) <= allowed).all():
            inside.append(point)
    best = min(inside, key=lambda point: (features[1] @ point).min())
    np.testing.assert_allclose(jax.jit(search)(agent, env, omega, 1).weights, best)


@pytest.mark.slow
def test_the_set_holds_the_truth_and_the_gradient_solver_matches_the_grid():
    features, theta, mu = random_factors(4, dim=2, goal=0.4)
    env, rng = envs.from_factors(features, theta, mu), np.random.default_rng(0)
    truth = theta + jaxssp.solve(env).values @ mu[:-1]
    assert jaxssp.solve(env).b_star <= 3
    grid = agents.horizon_free(solver="grid", resolution=0.03)

    @jax.jit
    def judge(memory, state):
        omega = set_of(AGENT, env, memory, 3.0)
        found = [search(agent, env, omega, state) for agent in (AGENT, grid)]
        return omega.violation(jnp.array([truth, 0 * truth, 2 * truth])), *found

    for trial in range(20):
        counts = rng.multinomial(rng.integers(60, 200, (5, 3)), features @ mu.T).T.astype(np.int32)
        violations, gradient, net = judge(with_counts(AGENT, env, counts), trial % 5)
        assert (violations <= 0).tolist() == [True, False, False]
        assert gradient.violation <= 0 and net.violation <= 0
        assert 0.25 * 3 < gradient.value <= net.value + 0.05 * 3


@pytest.mark.slow
def test_regret_ignores_the_hitting_time_and_the_unit_of_cost():
    def regret(env):
        agent = agents.make("horizon-free", env, replan="doubling")
        result = jaxssp.sweep(env, agent, 16, 1000, record=2, progress=False)
        bound = result.diagnostics["final_bound"]
        assert (bound <= 2 * max(jaxssp.solve(env).b_star, agent.cost_scale)).all()
        assert (result.diagnostics["episode_updates"] == 1).all()
        return result.pseudo_regret.mean(0)

    quick, slow = (regret(envs.detour(0, slowness=s)) for s in (1, 32))
    assert slow[1] < 1.25 * quick[1] and quick[1] < 1.5 * quick[0]
    features, theta, mu = random_factors(0, states=6)
    theta /= (features @ theta).max()
    unit, dear = (regret(envs.from_factors(features, k * theta, mu)) for k in (1, 64))
    np.testing.assert_allclose(dear, 64 * unit, rtol=1e-4)


@pytest.mark.slow
def test_lasting_infeasibility_sets_a_status_and_never_doubles(env):
    result = jaxssp.run(env, agents.horizon_free(radius=0.01, patience=5), KEY, 200)
    assert result.status == Status.INFEASIBLE
    assert result.diagnostics["infeasible_plans"] >= 5
    assert result.diagnostics["worst_violation"] > 0
    assert result.diagnostics["final_bound"] == 1


def test_the_theoretical_set_has_its_iota(env):
    agent = agents.make("horizon-free", env, 100, confidence="theory")
    epsilon = jaxssp.solve(env).c_min / agent.cost_scale / (150 * 27 * 100)
    iota = jax.jit(lambda: set_of(agent, env, agent.init(env.space), 2.0).iota)()
    assert iota == pytest.approx(2**11 * 3 * np.log(48 * 3 * 2 / (epsilon * 0.05)), rel=1e-5)


@pytest.mark.parametrize("name", ["horizon-free", "oafp"])
def test_a_net_that_is_too_large_is_refused_with_its_size(name):
    with pytest.raises(ValueError, match=r"d = 8 .*has (about 10\^17|4,294,967,296) points"):
        agents.make(name, envs.random_linear(), solver="grid")


@pytest.mark.slow
def test_a_bound_far_below_the_values_is_doubled_and_stops_no_seed():
    env = envs.detour(0, slowness=64)  # B starts at a hundredth of B*.
    result = jaxssp.sweep(env, agents.make("horizon-free", env), 32, 40)
    assert not result.status.any()
    assert (result.diagnostics["final_bound"] <= 2 * jaxssp.solve(env).b_star).all()


@pytest.mark.slow
def test_on_a_deep_problem_the_search_finds_the_set_and_b_does_not_run_away():
    env = envs.hidden_chain()
    result = jaxssp.sweep(env, agents.make("horizon-free", env), 4, 300, record=1)
    assert (result.diagnostics["final_bound"] <= 2 * jaxssp.solve(env).b_star).all()
    assert result.diagnostics["infeasible_plans"].max() < 5 and result.pseudo_regret.max() < 2000


@pytest.mark.slow
def test_a_small_first_bound_narrows_the_set_and_leaves_its_radius(env):
    agent = agents.horizon_free(first_bound=0.125)
    memory = agent.init(env.space)
    omega = set_of(agent, env, memory, memory.bound)
    assert omega.bound == 0.125 and omega.radius == pytest.approx(3 * np.sqrt(env.dim))


@pytest.mark.slow
def test_where_b_star_is_small_a_small_first_bound_halves_the_regret():
    env = envs.chain(length=4)  # B* is 0.28, and giving up costs 1.
    usual, small = (
        jaxssp.sweep(env, agents.make("horizon-free", env, first_bound=share), 4, 300, record=1)
        for share in (1, 1 / 16)
    )
    assert small.pseudo_regret.mean() < usual.pseudo_regret.mean() / 2
    assert np.isin(small.diagnostics["final_bound"], [0.25, 0.5]).all()
