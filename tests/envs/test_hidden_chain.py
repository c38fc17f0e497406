"""The deep linear problem, against a table that is written out from its description."""

import numpy as np
import pytest

import jaxssp
from jaxssp import envs


def value_iteration(moves, costs):
    values = np.zeros(len(costs))
    for _ in range(3000):
        values = (costs + moves[..., :-1] @ values).min(axis=1)
    return values


@pytest.mark.parametrize("length, states, slowness", [(4, 12, 1), (3, 8, 5), (1, 1, 1)])
def test_it_is_the_problem_that_is_described(x64, length, states, slowness):
    env = envs.hidden_chain(1, length=length, num_states=states, slowness=slowness)
    levels = np.append(np.arange(states) * length // states, length)
    chances = np.asarray(env.space.table)[:, 0, :length]
    assert (chances[np.arange(states), levels[:-1]] >= 0.8).all()
    firsts = np.searchsorted(levels, np.arange(length))
    better = np.asarray(env.costs)[firsts].argmax(axis=1)

    moves, costs = np.zeros((states, 2, states + 1)), np.zeros((states, 2))
    for state, action, level in np.ndindex(states, 2, length):
        assert not chances[state, level] or levels[state] - level in (0, 1)
        cost, climb = (1, 0.9) if action == better[level] else (0.5, 0.3)
        costs[state, action] += chances[state, level] * cost / slowness
        outcomes = (level + 1, climb), (max(level - 1, 0), 1 - climb), (level, slowness - 1)
        for target, chance in outcomes:
            uniform = (levels == target) / np.sum(levels == target)
            moves[state, action] += chances[state, level] * chance / slowness * uniform
    np.testing.assert_allclose(env.costs, costs)
    np.testing.assert_allclose(jaxssp.solve(env).values, value_iteration(moves, costs))


def test_slowness_raises_t_star_alone_and_the_states_change_neither():
    plain, slow, wide = (
        jaxssp.solve(envs.hidden_chain(**options))
        for options in ({}, {"slowness": 16}, {"num_states": 4096})
    )
    assert plain.t_star > 8 and slow.t_star == pytest.approx(16 * plain.t_star, rel=0.05)
    assert [slow.b_star, wide.b_star] == pytest.approx([plain.b_star] * 2, rel=0.05)


def test_unevenness_spreads_the_variances():
    def variances(unevenness):
        env = envs.hidden_chain(unevenness=unevenness)
        values = np.append(jaxssp.solve(env).values, 0)[np.asarray(env._targets)]
        chances = np.asarray(env._chances, float)
        return (chances * values**2).sum(-1) - (chances * values).sum(-1) ** 2

    shrunk = variances(1) / variances(100)
    assert shrunk.max() > 10 * shrunk.min()


@pytest.mark.slow
def test_a_million_states_have_the_same_features_and_nearly_the_same_optimum():
    env = envs.hidden_chain(length=4, num_states=10**6)
    small = envs.hidden_chain(length=4, num_states=400)
    assert env.dim == 8
    assert jaxssp.solve(env).b_star == pytest.approx(jaxssp.solve(small).b_star, rel=0.02)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"num_states": 7}, "num_states"),
        ({"num_states": 2**20 + 1}, "num_states"),
        ({"length": 1000, "num_states": 10**6}, "the limit is"),
        ({"unevenness": 0.5}, "unevenness"),
    ],
)
def test_bad_sizes_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        envs.make("hidden-chain", **options)
