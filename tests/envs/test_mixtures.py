"""Linear mixtures: reading them, and the bases that problems carry."""

import numpy as np
import pytest

import jaxssp
from jaxssp import envs

BASES = np.array([[[[1, 0], [0.5, 0.5]]], [[[-1, 1], [0, 0]]]])  # The second is signed.
THETA, COSTS = [1, 0.2], [[1, 3]]


def test_a_mixture_is_solved_as_its_sum_is():
    env = envs.from_mixture(BASES, THETA, COSTS)
    np.testing.assert_allclose(jaxssp.solve(env).q_values, [[1 / 0.2, 3 + 0.5 / 0.2]])
    np.testing.assert_array_equal(env.bases, BASES)
    assert envs.detour().bases is None and envs.pendulum().bases is None


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"bases": BASES[0]}, r"bases must have shape \[d, S, A, S \+ 1\]"),
        ({"bases": BASES[..., :1]}, "a last column for the goal"),
        ({"bases": BASES * [1, np.nan]}, "basis 0, state 0, action 0, next state 1 is nan"),
        ({"theta": [1]}, r"theta must have shape \[2\]"),
        ({"theta": [1, np.inf]}, "theta at coordinate 1"),
        ({"theta": [1, -0.2]}, "state 0, action 0 of next state 1 is -0.2"),
        ({"theta": [0.9, 0.2]}, "sum to 0.9"),
        ({"theta": [0, 0]}, "sum to 0"),
        ({"costs": [[1, -1]]}, "cost at state 0, action 1"),
        ({"costs": [1, 1, 1]}, r"costs must have shape \[1, 2\]"),
        ({"initial": 3}, "initial is 3"),
    ],
)
def test_a_bad_mixture_is_refused_with_its_place(changes, message):
    with pytest.raises(ValueError, match=message):
        envs.from_mixture(**{"bases": BASES, "theta": THETA, "costs": COSTS} | changes)


@pytest.mark.parametrize(
    "build", [lambda: envs.lower_bound(1, 4, slowness=3), lambda: envs.random_mixture(1, 5, 3, 4)]
)
def test_built_in_bases_span_the_transitions_and_do_not_give_theta_away(x64, build):
    env = build()
    moves = np.zeros(env.bases.shape[1:])
    np.add.at(moves, (*np.indices(env._targets.shape)[:2], env._targets), env._chances)
    columns = env.bases.reshape(4, -1).T
    theta = np.linalg.lstsq(columns, moves.ravel())[0]
    np.testing.assert_allclose(columns @ theta, moves.ravel(), atol=1e-12)
    assert np.abs(theta).min() > 0 and np.abs(theta).max() <= 1 + 1e-12
    np.testing.assert_array_equal(envs.lower_bound(0).bases, envs.lower_bound(2).bases)


def test_bases_outlive_other_features_and_noise_and_do_not_keep_problems_from_a_stack():
    env = envs.lower_bound(dim=2)
    for changed in envs.with_features(env, None), envs.with_cost_noise(env, "uniform"):
        np.testing.assert_array_equal(changed.bases, env.bases)
    assert envs.stack([env, env]).bases.shape == (2, *env.bases.shape)
    assert envs.stack([env, envs.random_linear(0, 1, 2, 2)]).bases is None
