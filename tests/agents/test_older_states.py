"""States that earlier releases stored act as they did there, and go on."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from older_states import RUNS, SECOND_ADAPTIVE, some_states

import jaxssp
from jaxssp.agents._catalog import revision_of

STORED = Path(__file__).parents[1] / "stored" / "version-2-states"
FACTS = json.loads((STORED / "facts.json").read_text("utf-8"))  # As that release computed them.


def loaded(name):
    problem, make, _ = RUNS[name]
    return problem(), make(), jaxssp.load_result(STORED / f"{name}.npz")


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_plan_gives_the_same_q_values(name):
    env, agent, result = loaded(name)
    memory = result.take(1).agent_state
    q_values = jax.jit(jax.vmap(agent.q_values, (None, None, 0)))
    found, expected = q_values(env.space, memory, some_states(env)), FACTS[name]["q_values"]
    if name == "adaptive-tiles":  # Replay takes over the weights without their bonus.
        arrays = memory.arrays[".parameters"]
        fitted = jax.vmap(env.features)(some_states(env)) @ arrays
        found, expected = (found.min(1), found.argmin(1)), (fitted.min(1), fitted.argmin(1))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.slow
def test_a_stored_state_gives_its_policy_and_goes_on(name):
    env, agent, result = loaded(name)
    memory = result.take(1).agent_state
    policy = jax.jit(lambda: agent.policy(env.space, memory, some_states(env)))()
    assert policy.shape == some_states(env).shape
    options = {"record": 3, "resume": result, "assume_unchanged": True}
    if revision_of(agent) not in (1, None):
        with pytest.raises(ValueError, match="is of revision 1"):
            jaxssp.sweep(env, agent, 2, 18, **options)
        return
    longer = jaxssp.sweep(env, agent, 2, 18, **options)
    np.testing.assert_array_equal(longer.cost[:, :2], result.cost)
    assert policy.tolist() == FACTS[name]["policy"]
    np.testing.assert_allclose(longer.cost[:, -1], FACTS[name]["longer"], rtol=1e-5)


@pytest.mark.parametrize("name", SECOND_ADAPTIVE)
@pytest.mark.slow
def test_a_state_from_before_replay_had_a_bonus_acts_as_it_did(name):
    folder = STORED.with_name("version-3-states")
    facts = json.loads((folder / "facts.json").read_text("utf-8"))[name]
    env, agent = (make() for make in SECOND_ADAPTIVE[name])
    memory, states = (
        jaxssp.load_result(folder / f"{name}.npz").take(0).agent_state,
        some_states(env),
    )
    q_values = jax.vmap(agent.q_values, (None, None, 0))(env.space, memory, states)
    np.testing.assert_allclose(q_values, facts["q_values"], atol=2e-5)
    assert agent.policy(env.space, memory, states).tolist() == facts["policy"]
    frozen = agent.frozen(env.space, memory)
    assert frozen.policy(env.space, None, states).tolist() == facts["frozen"]
