import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import random_factors, steps_of

import jaxssp
from jaxssp import agents, envs
from jaxssp.agents import blocks

KEY = jax.random.key(0)
AGENT = agents.lsvi_adaptive()


def literal_lumpiness(history):
    costs, episodes = np.array([s.cost for s in history]), sum(s.at_goal for s in history)
    return min(1, (episodes + 1) * (costs**2).sum() / costs.sum() ** 2)


def outcomes_by_pair(history, values):
    outcomes = {}
    for step in history:
        onward = 0 if step.at_goal else values[step.next_state]
        outcomes.setdefault((int(step.state), int(step.action)), []).append((step.cost, onward))
    return outcomes


def literal_table_bonus(history, last_values, later=()):
    """[S, A] What takes the place of the bonus's first term with one-hot features.

    Steps that came `later` than the plan count for their pairs, but not for the sizes.
    """
    episodes = sum(step.at_goal for step in history)
    information = sum(np.log(1 + len(x)) for x in outcomes_by_pair(history, last_values).values())
    age = episodes * (1 + 4 * literal_lumpiness(history)) / (7 * (1 + information))
    growth, log = age if age < 1 else np.sqrt(1 + np.log(age) / 2), np.log(np.e + episodes)
    bonus, typical = np.zeros((6, 3)), sum(step.cost for step in history) / (episodes + 1)
    for pair, own in outcomes_by_pair([*history, *later], last_values).items():
        x, (cost, onward) = 1 / (1 + len(own)), np.mean(own, axis=0)
        variance = np.var(own, axis=0).sum() + 0.1 * log * x * min(cost, 2 * typical) ** 2
        unseen = min(0.4 * cost * onward, 0.49 * log * x * onward**2) + onward**2 * x**3
        bonus[pair] = 0.7 * growth * np.sqrt(log * x * (0.85**2 * variance + unseen))
    return bonus


def literal_q(features, history, last_bound, last_mean_square, last_values):
    """Q as it is written, from the whole history, and the B, σ² and table's V of the last plan."""
    dim = features.shape[-1]
    phi = np.array([features[s.state, s.action] for s in history]).reshape(-1, dim)
    costs = np.array([s.cost for s in history])
    following = np.array([s.next_state for s in history], int)
    ends = [t for t, s in enumerate(history, start=1) if s.at_goal]
    t, k = len(history), len(ends)
    growth = 1 + 9 * min(k / dim**2, 1) ** 2
    gram = 0.1 * growth * (features**2).sum(-1).max() * np.eye(dim) + phi.T @ phi
    x = np.sqrt(np.einsum("sai,ij,saj->sa", features, np.linalg.inv(gram), features))
    unit = min(costs.max(), costs.sum() / (k + 1))
    bound, typical = max(unit, last_bound), max(last_bound, costs.sum() / (k + 1))
    age = k * (1 + 32 * literal_lumpiness(history))
    m = min(1, np.sqrt(age + (t - max(ends, default=0)) / dim) / dim)
    floor = 0.3 * m * min(typical**2 * k, 5 * np.sqrt(k) / dim * (costs**2).sum())
    sigma = np.sqrt(max(last_mean_square, floor / (t + 1)) + bound**2 / (t + 1))
    surcharge = max(unit / np.sqrt(t + 1) - costs.min(), 0)
    first = m * 0.7 * sigma * np.sqrt(np.log(np.e + t)) * x
    if last_values is not None:
        first = literal_table_bonus(history, last_values)
    bonus = first + m * 0.3 * bound * x**2 - surcharge

    def backup(w):
        values = np.append(np.clip((features @ w - bonus).min(1), 0, 2 * bound), 0)
        targets = costs + values[following]
        fitted = np.linalg.solve(gram, phi.T @ targets)
        # B rises at once to the highest value met, falls by a tenth of the way, and is never
        # more than all that has been paid.
        highest, most = values[following].max(), costs.sum() + (t + 1) * surcharge
        next_bound = min(max(highest, 0.9 * last_bound + 0.1 * highest), most)
        return fitted, ((targets - phi @ fitted) ** 2).sum() / (t + 1), next_bound

    return bonus, backup, gram, sigma, x


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.slow
def test_each_plan_is_the_fixed_point_of_the_literal_backup(x64, one_hot):
    features, theta, mu = random_factors(1, states=6)
    env = envs.from_factors(features, theta, mu)
    if one_hot:
        env, features = envs.with_features(env, None), np.eye(18).reshape(6, 3, 18)
    result = jaxssp.run(env, AGENT, KEY, 60, record=jaxssp.Record(steps=1000))
    history, memory = steps_of(result.trajectory), AGENT.init(env.space)
    plan, observe = jax.jit(type(AGENT).plan), jax.jit(type(AGENT).observe)
    memory, due, plans, inside = plan(AGENT, env.space, memory, KEY, 0), False, 1, 0
    norms = np.linalg.norm(features, axis=-1)
    widths, novelty = norms / norms.max() / np.sqrt(0.1), 0
    bounds = [0.0]
    for t, step in enumerate(history):
        if due:
            values = np.asarray(memory.parameters) if one_hot else None
            last = bounds[-1], float(memory.estimates.mean_square), values
            bonus, backup, gram, sigma, widths = literal_q(features, history[:t], *last)
            memory = plan(AGENT, env.space, memory, KEY, step.state)
            w = np.asarray(memory.fit.weights(memory.parameters))
            if one_hot:  # The plan's costs have the bonus taken off.
                w = w + (bonus + memory.bonus.surcharge).ravel()
            fitted, mean_square, bound = backup(w)
            assert memory.estimates.value_bound == pytest.approx(bound, abs=1e-9)
            bounds.append(bound)
            error = (
                np.abs(fitted - w).max() if one_hot else np.sqrt((fitted - w) @ gram @ (fitted - w))
            )
            # The search stops within σ / 4 and plays the image, and G need not contract.
            assert error <= (0.25 if one_hot else 0.5) * sigma
            assert memory.estimates.mean_square == pytest.approx(
                mean_square, rel=0.2 * one_hot + 1e-8, abs=1e-9
            )
            q_values = features @ w - bonus
            found = AGENT.q_values(env.space, memory, step.state)
            np.testing.assert_allclose(found, q_values[step.state], atol=1e-9)
            plans, inside, novelty = plans + 1, inside + ~history[t - 1].at_goal, 0
        if plans > 1 and not one_hot:  # A table's plan is mended: see the next test.
            assert q_values[step.state, step.action] <= q_values[step.state].min() + 1e-9
        memory, due = observe(AGENT, env.space, memory, step)
        threshold, most = (18 / 64, 18 / 64 / 1.5) if one_hot else (0.25, np.inf)
        novelty += min(widths[step.state, step.action] ** 2, most)
        assert due == (novelty > threshold) or abs(novelty - threshold) < 1e-9
    assert plans == result.plans and inside > 10
    assert (np.diff(bounds) > 0).any() and (np.diff(bounds) < 0).any()


@pytest.mark.slow
def test_each_step_mends_one_pair_and_one_value_of_a_table(x64):
    env = envs.with_features(envs.from_factors(*random_factors(1, states=6)), None)
    result = jaxssp.run(env, AGENT, KEY, 30, record=jaxssp.Record(steps=1000))
    history, memory = steps_of(result.trajectory), AGENT.init(env.space)
    plan, observe = jax.jit(type(AGENT).plan), jax.jit(type(AGENT).observe)
    earlier, later = history[: len(history) // 2], history[len(history) // 2 :]
    for step in earlier:
        memory = plan(AGENT, env.space, observe(AGENT, env.space, memory, step)[0], KEY, 0)
    values, costs = np.array(memory.parameters), np.array(memory.fit.costs).T
    ridge, quadratic = float(memory.hopes.regularizer), float(memory.hopes.quadratic)

    def onward(pair, steps):
        own = outcomes_by_pair(steps, values).get(pair, [])
        return sum(value for _, value in own) / (len(own) + ridge)

    for t, step in enumerate(later, start=1):
        state, pair, steps = (
            int(step.state),
            (int(step.state), int(step.action)),
            earlier + later[:t],
        )
        paid = [cost for cost, _ in outcomes_by_pair(steps, values)[pair]]
        costs[pair] = (sum(paid) - quadratic) / (len(paid) + ridge)
        costs[pair] -= literal_table_bonus(earlier, values, later[:t])[pair]
        q_values = [costs[state, a] + onward((state, a), steps) for a in range(3)]
        values[state] = max(min(q_values) + float(memory.bonus.surcharge), 0)
        memory = observe(AGENT, env.space, memory, step)[0]
        np.testing.assert_allclose(memory.fit.costs.T, costs, atol=1e-7)
        np.testing.assert_allclose(memory.parameters, values, atol=1e-7)
    assert len(later) > 20


@pytest.mark.slow
def test_a_large_table_is_seldom_planned_whole_and_still_learned():
    env = envs.gridworld("\n".join(["S" + "." * 29, *["." * 30] * 28, "." * 29 + "G"]))
    result = jaxssp.sweep(env, AGENT, 4, 400, record=[300, 400])
    assert (result.plans <= 1 + result.steps // (env.dim // 16)).all()
    late = np.diff(result.pseudo_regret) / 100
    assert late.max() < 0.1 * jaxssp.solve(env).initial_value


@pytest.mark.parametrize("exploration", ["bonus", "thompson"])
def test_neither_the_unit_of_cost_nor_the_scale_of_features_changes_a_choice(exploration):
    features, theta, mu = random_factors(2, states=6)
    agent = agents.lsvi_adaptive(exploration=exploration)

    def regret(unit, scale):
        env = envs.from_factors(features * scale, theta * unit / scale, mu / scale)
        return jaxssp.sweep(env, agent, 16, 200, record=2).pseudo_regret / unit

    plain = regret(1, 1)
    assert (plain[:, 1] - plain[:, 0]).mean() < 0.7 * plain[:, 0].mean()
    for unit, scale in (2.0**-7, 1), (1, 2.0**-4), (2.0**10, 2.0**7):
        np.testing.assert_allclose(regret(unit, scale), plain, rtol=1e-4)


def corridor(unit=1.0, scale=1.0):
    """The dear action is the quick one, and is better by far."""
    return envs.from_functions(
        features=jax.tree_util.Partial(_line, jnp.asarray(scale)),
        num_actions=2,
        sample=_stride,
        cost=jax.tree_util.Partial(_price, jnp.asarray(unit)),
        is_goal=_arrived,
        reset=_origin,
    )


def _line(scale, x):
    return scale * jnp.stack([1, x])


def _stride(key, x, action):
    return x + jax.random.uniform(key) * (0.02 + 0.18 * action)


def _price(unit, x, action):
    return unit * (0.5 + 0.5 * action)


def _arrived(x):
    return x >= 1


def _origin(key):
    return 0.0


@pytest.mark.slow
def test_it_learns_a_continuous_problem_alike_in_any_units_with_few_anchors():
    plain, scaled = (
        jaxssp.sweep(corridor(*units), AGENT, 4, 200, record=2)
        for units in ((1.0, 1.0), (2.0**-6, 2.0**-5))
    )
    np.testing.assert_array_equal(scaled.steps, plain.steps)
    assert ((plain.cost[:, 1] - plain.cost[:, 0]) / 100 < 12).all()  # 10.7 at best, 50 at worst.
    assert (plain.diagnostics["anchors"] < 20).all()


@pytest.mark.slow
def test_it_leaves_a_free_loop():
    env = envs.from_arrays([[[1, 0], [0, 1]]], [[0, 1]], layout="SAS")
    result = jaxssp.run(env, AGENT, KEY, 100, max_steps=10_000)
    assert result.status == 0 and result.cost[-1] == 100


@pytest.mark.filterwarnings("ignore:.*seeds failed")
@pytest.mark.slow
def test_the_car_learns_to_reach_the_flag():
    result = jaxssp.sweep(envs.mountain_car(side=6), AGENT, 1, 100, record=5, max_steps=40_000)
    assert (result.cost[0, -1] - result.cost[0, -2]) / 20 < 165


@pytest.mark.parametrize("radius, capacity", [(1e-6, 1024), (0.2, 1024), (0.01, 16)])
@pytest.mark.slow
def test_merged_sums_match_the_history_with_each_next_state_moved_to_its_anchor(
    x64, radius, capacity
):
    env = corridor()
    walk = jaxssp.run(env, agents.uniform(), KEY, 12, record=jaxssp.Record(steps=400))
    sums = blocks.ridge(env.space, merge_radius=radius, max_anchors=capacity)
    add, history = jax.jit(type(sums).add), steps_of(walk.trajectory)
    anchors, moved = [], []
    for step in history:
        sums, x = add(sums, env.space, step), float(step.next_state)
        reach = radius * max(capacity / 2 / max(capacity - len(anchors), 1), 1) * np.hypot(1, x)
        nearest = min(anchors, key=lambda a: abs(a - x), default=np.inf)
        if not step.at_goal and abs(nearest - x) > reach and len(anchors) < capacity:
            anchors.append(nearest := x)
        moved.append(0.0 if step.at_goal else nearest)
    assert sums.diagnostics()["anchors"] == len(anchors) <= capacity

    def features(x):
        return np.kron(np.eye(2), [1, x])

    w = np.array([3.0, -2.5, 2.0, -1.0])
    phi = np.array([features(s.state)[s.action] for s in history])
    inverse = np.linalg.inv(np.eye(4) + phi.T @ phi)
    following = np.array([features(x) for x in moved])
    widths = np.sqrt(np.einsum("nai,ij,naj->na", following, inverse, following))
    values = np.clip((following @ w - 0.5 * widths).min(1), 0, 1.5)
    targets = [s.cost + v * ~s.at_goal for s, v in zip(history, values, strict=True)]
    backup = sums.backup(env.space, sums.fit(env.space, 1.0), 0.5, 1.5)
    np.testing.assert_allclose(backup.apply(w), inverse @ phi.T @ targets, atol=1e-9)
    np.testing.assert_allclose(backup.linearize(w)[1], jax.jacfwd(backup.apply)(w), atol=1e-9)


@pytest.mark.parametrize("name", ["lsvi-ucb", "oafp"])
@pytest.mark.slow
def test_the_published_agents_can_merge_too(name):
    env = envs.navigation()
    agent = agents.make(name, env, 300, bonus_scale=0.2, merge_radius=0.3, max_anchors=256)
    result = jaxssp.sweep(env, agent, 2, 300, record=3)
    first, second, third = result.pseudo_regret.mean(0)
    assert third - second < 0.8 * first and (result.diagnostics["anchors"] <= 256).all()


@pytest.mark.parametrize(
    "features, options, method",
    [
        ("tiles", {}, "replay"),
        ("tiles", {"planner": "backups"}, "least-squares"),
        ("radial", {}, "least-squares"),
    ],
)
def test_a_result_says_which_of_the_two_agents_ran(features, options, method):
    env, agent = envs.puddle_world(features, 2), agents.lsvi_adaptive(**options)
    result = jax.eval_shape(lambda key: jaxssp.run(env, agent, key, 1), jax.random.key(0))
    assert result.settings["method"] == method
    assert ("unsettled_plans" in result.diagnostics) == (method == "least-squares")
