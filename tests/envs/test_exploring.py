"""The problems that need exploring, against closed forms and their rules written out."""

import numpy as np
import pytest

import jaxssp
from jaxssp import envs


@pytest.mark.parametrize("size, slip", [(1, 0.1), (2, 0), (7, 0.2), (20, 0.05)])
def test_the_deep_sea_follows_its_rules(size, slip):
    price, rows = 0.01 / size, []
    q_values = [(1, price + (slip if column == size - 1 else 1)) for column in range(size)]
    for row in reversed(range(size)):
        rows = q_values + rows
        below = np.min(q_values, axis=1)
        q_values = [
            (
                below[max(column - 1, 0)],
                price + slip * below[column] + (1 - slip) * below[column + 1],
            )
            for column in range(row)
        ]
    found = jaxssp.solve(envs.make("deep-sea", key=3, size=size, slip=slip))
    np.testing.assert_allclose(np.sort(found.q_values), np.sort(rows))
    assert found.initial_value == pytest.approx(min(rows[0]))


@pytest.mark.parametrize("stops, distance", [(1, 0), (33, 0), (1, 1), (1, 40), (3, 5)])
@pytest.mark.parametrize("fare, chance", [(13, 0.1), (3, 0.25), (5, 0)])
def test_the_lottery_has_its_closed_form(stops, distance, fare, chance):
    best = min(fare, 1 / chance) if chance else fare
    to_walk = 0.02 * np.arange(distance, 0, -1)[:, None]
    expected = [*(to_walk + np.array([fare, best])), *[[fare, 1 + (1 - chance) * best]] * stops]
    found = jaxssp.solve(
        envs.lottery(1, stops, distance=distance, fare=fare, chance=chance, walk=0.02)
    )
    np.testing.assert_allclose(np.sort(found.q_values), np.sort(expected))
    assert found.initial_value == pytest.approx(best + 0.02 * distance) and found.reachable.all()


@pytest.mark.parametrize("family", [envs.deep_sea, envs.lottery])
def test_the_key_draws_which_action_is_which(family):
    first, second = (jaxssp.solve(family(key)).policy for key in (0, 1))
    assert 0.2 < first.mean() < 0.8 and 0.2 < (first == second).mean() < 0.8
