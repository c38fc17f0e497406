import re
import warnings

import jax
import numpy as np
import pytest
from oracles import random_factors

import jaxssp
from jaxssp import agents, envs

FEATURES, THETA, MU = random_factors(0, states=6)


def regret(name, env, **options):
    agent = agents.make(name, env, 100, **options)
    return jaxssp.sweep(env, agent, 8, 100, record=1).pseudo_regret


@pytest.mark.parametrize("name", ["lsvi-ucb", "lsvi-weighted", "oafp", "ucbvi", "eb-ssp", "psrl"])
@pytest.mark.slow
def test_regret_scales_with_the_unit_of_cost(name):
    one, cheap = (regret(name, envs.from_factors(FEATURES, THETA / k, MU)) for k in (1, 128))
    np.testing.assert_allclose(128 * cheap, one, rtol=1e-4)


@pytest.mark.parametrize("name", ["lsvi-ucb", "oafp", "horizon-free"])
@pytest.mark.slow
def test_small_features_are_warned_of_with_a_remedy_that_works(name):
    small = envs.from_factors(FEATURES / 20, THETA * 20, MU * 20)
    with pytest.warns(UserWarning, match="norm about 1") as caught:
        agents.make(name, small, 100)
    option, value = re.search(r"pass (\w+)=([^,]+),", str(caught[0].message)).groups()
    with warnings.catch_warnings(action="error"):
        mended = regret(name, small, **{option: float(value)}).mean()
        assert mended < 1.3 * regret(name, envs.from_factors(FEATURES, THETA, MU)).mean()


@pytest.mark.parametrize("name", ["lsvi-adaptive", "lsvi-ucb"])
def test_features_that_are_all_zero_are_warned_of(env, name):
    with pytest.warns(UserWarning, match="all zero"):
        agents.make(name, envs.with_features(env, np.zeros((6, 3, 3))), 10)


@pytest.mark.parametrize("free", [0, 1e-9])
@pytest.mark.parametrize(
    "name", ["eb-ssp", "psrl", "ucbvi", "lsvi-ucb", "lsvi-weighted", "oafp", "horizon-free"]
)
@pytest.mark.slow
def test_every_agent_leaves_a_free_loop(name, free):
    env = envs.from_arrays([[[1, 0], [0, 1]]], [[free, 1]], layout="SAS")
    result = jaxssp.run(env, agents.make(name, env, 20), jax.random.key(0), 20)
    assert result.status == 0 and result.cost[-1] == pytest.approx(20, rel=1e-3)
