"""`levis` against a literal transcription that keeps the whole history."""

import jax
import numpy as np
import pytest
from oracles import steps_of

import jaxssp
from jaxssp import agents, envs

KEY = jax.random.key(0)
slow = pytest.mark.slow


def mixture(unit=1.0):
    """Its largest cost is the unit, and one action is missing."""
    rng = np.random.default_rng(0)
    bases, costs = np.array(envs.random_mixture(0, 6, 3, 3).bases), rng.uniform(0.5, 1, (6, 3))
    bases[:, 2, 1], costs[0, 0] = 0, 1
    return envs.from_mixture(bases, [0.2, 0.5, 0.3], unit * costs)


@pytest.mark.parametrize(
    "options",
    [
        {"bonus_scale": 0.3},
        pytest.param({"weighting": "variance"}, marks=slow),
        pytest.param({"confidence": "theory", "bonus_scale": 0.05}, marks=slow),
    ],
)
def test_every_plan_and_action_matches_the_transcription(x64, options):
    env = mixture()
    agent, b_star = agents.make("levis", env, **options), jaxssp.solve(env).b_star
    result = jaxssp.run(env, agent, KEY, 100, record=jaxssp.Record(1, steps=2000))
    bases, costs = env.bases[..., :-1], np.where(env.space.mask, env.costs, np.inf)
    gram, sums, plans, planned_gram, planned_at = np.eye(3), np.zeros(3), 0, np.zeros((3, 3)), 0
    for t, step in enumerate(steps_of(result.trajectory), start=1):
        if np.linalg.det(gram) >= 2 * np.linalg.det(planned_gram) or t >= 2 * planned_at:
            plans, planned_gram, planned_at, inverse = plans + 1, gram, t, np.linalg.inv(gram)
            theta, beta = inverse @ sums, 2 if "weighting" in options else b_star
            if "confidence" in options:
                beta = b_star * np.sqrt(3 * np.log(4 * (t**2 + t**3 * b_star**2) / 0.05)) + 3**0.5
            beta *= options.get("bonus_scale", 1)
            # Q is of the V that has settled.
            values, changes = np.zeros(6), [np.inf, np.inf]
            while changes[-2] > 1 / t:
                phi = np.moveaxis(bases @ values, 0, -1)
                bonus = beta * np.sqrt(np.einsum("sai,ij,saj->sa", phi, inverse, phi))
                q_values = costs + (1 - 1 / t) * np.clip(phi @ theta - bonus, 0, b_star)
                changes.append((q_values.min(axis=1) - values).max())
                values = np.maximum(values, q_values.min(axis=1))
            values = q_values.min(axis=1)
        assert q_values[step.state, step.action] <= values[step.state] + 1e-9
        phi, of_squares = (bases[:, step.state, step.action] @ v for v in (values, values**2))
        variance = 1
        if "weighting" in options:
            variance = np.clip(of_squares @ theta - (phi @ theta) ** 2, 0, b_star**2)
            variance += min(b_star * beta * np.sqrt(phi @ inverse @ phi), b_star**2)
            variance = max(variance, (0.01 * b_star) ** 2)
        gram = gram + np.outer(phi, phi) / variance
        sums = sums + phi * np.append(values, 0)[step.next_state] / variance
    assert result.plans == plans > np.log2(t) + 2
    assert result.diagnostics["unsettled_plans"] == 0
    found = [agent.q_values(env.space, result.agent_state, state) for state in range(6)]
    np.testing.assert_allclose(found, q_values, atol=1e-9)


@pytest.mark.parametrize("weighting", ["equal", "variance"])
@slow
def test_it_learns_in_any_unit_of_cost(weighting):
    def regret(env):
        agent = agents.make("levis", env, weighting=weighting)
        return jaxssp.sweep(env, agent, 16, 2000, record=2).pseudo_regret

    one, cheap = regret(mixture()), regret(mixture(1 / 128))
    np.testing.assert_allclose(128 * cheap, one, rtol=1e-4)
    first, whole = one.mean(axis=0)
    at_random = jaxssp.evaluate(mixture(), agents.uniform()) - jaxssp.solve(mixture()).values
    assert whole - first < min(0.7 * first, 0.1 * 1000 * at_random[0])


def test_an_agent_given_the_wrong_kind_of_model_says_so(env):
    for other in env, envs.navigation(2):
        with pytest.raises(ValueError, match="levis needs a linear mixture"):
            agents.make("levis", other)
    with pytest.warns(UserWarning, match="lsvi-ucb cannot use the bases.*levis"):
        agents.make("lsvi-ucb", mixture(), 10)
    agent = agents.make("levis", mixture())
    with pytest.raises(ValueError, match="another problem"):
        jaxssp.sweep(mixture(2.0), agent, 2, 2)
    with pytest.raises(ValueError, match="are for 6 states and 3 actions"):
        jaxssp.run(envs.lower_bound(), agent, KEY, 2)
    with pytest.raises(ValueError, match="no theoretical β"):
        agents.make("levis", mixture(), weighting="variance", confidence="theory")
