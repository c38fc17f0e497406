"""`lsvi-weighted` against a literal transcription that keeps the whole history."""

import jax
import numpy as np
import pytest
from oracles import random_factors, steps_of

import jaxssp
from jaxssp import agents, envs

KEY = jax.random.key(0)


class Plan:
    """From lists of φ, c, the next state's features (zero at the goal), and σ²."""

    def __init__(self, dim, actions, data, b_star, beta, horizon):
        phi, costs, ahead, variances = (np.array([row[n] for row in data]) for n in range(4))
        phi, ahead = phi.reshape(-1, dim), ahead.reshape(-1, actions, dim)
        self.beta = beta
        self.inverse = np.linalg.inv(np.eye(dim) / b_star**2 + phi.T / variances @ phi)
        fit = self.inverse @ (phi.T / variances)
        values, self.layers = 2 * b_star * ahead.any(axis=(1, 2)), []
        for _ in range(horizon):
            self.layers.insert(0, fit @ (costs + values))
            values = self.q_values(ahead, 0).min(axis=-1).clip(0, 3 * b_star)
        self.moments = fit @ values, fit @ values**2

    def width(self, phi):
        return np.sqrt(np.einsum("...i,ij,...j", phi, self.inverse, phi))

    def q_values(self, features, layer):
        return features @ self.layers[layer] - self.beta * self.width(features)


@pytest.mark.parametrize(
    "build, options",
    [
        (lambda: envs.from_factors(*random_factors(1)), {"horizon": 30, "grow_after": 20}),
        pytest.param(
            lambda: envs.random_mdp(0, 3),
            {"horizon": 3, "beta": 0.4, "least_deviation": 0.5},
            marks=pytest.mark.slow,
        ),
        pytest.param(lambda: envs.navigation(2), {"horizon": 8}, marks=pytest.mark.slow),
    ],
)
def test_every_plan_weight_and_action_matches_the_transcription(x64, build, options):
    env = build()
    agent = agents.make("lsvi-weighted", env, 80, **options)
    result = jaxssp.run(env, agent, KEY, 80, record=jaxssp.Record(1, steps=2000))
    b_star, horizon = agent.settings()["b_star"], options["horizon"]
    features = jax.jit(env.features)
    data, layer, plans, novelty, interval = [], 0, 0, np.inf, 0
    for step in steps_of(result.trajectory):
        interval += layer == 0
        if layer == 0 and novelty > 0.25:
            growth = max(1, np.log(interval) / np.log(options.get("grow_after", 2000)))
            beta = options.get("beta", 2) * np.sqrt(growth)
            plan = Plan(env.dim, env.num_actions, data, b_star, beta, horizon)
            plans, novelty = plans + 1, 0
        here = np.asarray(features(step.state))
        q_values, phi = plan.q_values(here, layer), here[step.action]
        assert q_values[step.action] <= q_values.min() + 1e-9
        mean, square = (phi @ weights for weights in plan.moments)
        variance = np.clip(square - mean**2, 0, b_star**2)
        variance += min(b_star * beta * plan.width(phi), b_star**2)
        variance = max(variance, (options.get("least_deviation", 0.01) * b_star) ** 2)
        ahead = np.asarray(features(step.next_state)) * (not step.at_goal)
        data.append((phi, step.cost, ahead, variance))
        novelty += plan.width(phi) ** 2 / variance
        layer = 0 if step.at_goal else (layer + 1) % horizon

    assert plans < 80 or horizon == 3
    assert result.plans == plans and np.ptp([row[3] for row in data]) > 0.1 * b_star**2
    found = agent.q_values(env.space, result.agent_state, step.state)
    np.testing.assert_allclose(found, plan.q_values(here, 0), atol=1e-8)


@pytest.mark.slow
def test_its_regret_stays_flat_as_t_star_grows():
    def finals(slowness):
        env = envs.lower_bound(0, 3, b_star=1.5, delta=0.25, slowness=slowness)
        agent = agents.make("lsvi-weighted", env, 2000, max_horizon=2048)
        return jaxssp.sweep(env, agent, 32, 2000, record=1).pseudo_regret

    quick, slow = finals(1), finals(32)
    assert slow.mean() < 2 * quick.mean() and max(slow.max(), quick.max()) < 200
