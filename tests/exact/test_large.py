"""The solver for many states, against brute force, the plain solver and closed forms."""

import numpy as np
import pytest
from oracles import awkward_problem, brute_force
from scipy import sparse

import jaxssp
from jaxssp import envs
from jaxssp._exact import _chains, _search, _solver
from jaxssp.envs._finite import exact


@pytest.mark.slow
def test_it_keeps_free_loops_ties_and_dead_ends_exact(monkeypatch):
    monkeypatch.setattr(_search, "_FEW_STATES", 0)
    monkeypatch.setattr(_chains, "ALWAYS_FACTORED", 0)
    for seed in range(150):
        transitions, costs = awkward_problem(seed)
        if np.isfinite((expected := brute_force(transitions, costs))[0]):
            env = envs.from_arrays(transitions, costs, layout="SAS")
            best = jaxssp.solve(env)
            np.testing.assert_allclose(best.values, expected, atol=1e-12)
            np.testing.assert_allclose(jaxssp.evaluate(env, best.policy), expected, atol=1e-12)
    rare = jaxssp.solve(envs.from_arrays([[[1 - 1e-12, 1e-12]]], [[1]]))
    assert rare.initial_value == pytest.approx(1e12, rel=1e-14)


def random_table(seed, states, free):
    rng = np.random.default_rng(seed)
    places = np.arange(4 * states).repeat(3), rng.integers(0, states + 1, 12 * states)
    chances = rng.dirichlet(np.ones(3), 4 * states).ravel()
    costs = rng.integers(1, 4, (states, 4)) * (rng.random((states, 4)) > free)
    return envs.from_arrays(sparse.coo_array((chances, places), (4 * states, states + 1)), costs)


def grid(side, slip):
    rows = ["S".ljust(side, "."), *["." * side] * (side - 2), "G".rjust(side, ".")]
    return envs.gridworld("\n".join(rows), slip=slip)


@pytest.mark.parametrize(
    "build",
    [
        lambda: random_table(0, 1100, 0),
        lambda: random_table(1, 1100, 0.3),
        lambda: random_table(2, 1100, 0.8),
        lambda: grid(34, 0.15),
        lambda: grid(34, 0.7),
        lambda: grid(34, 0.95),
    ],
)
def test_it_agrees_with_the_plain_solver_within_the_bounds(build, monkeypatch):
    model, best = exact(build(), "the test")
    monkeypatch.setattr(_search, "_FEW_STATES", np.inf)
    plain = _solver.solve_model(model)
    assert np.abs(best.values - plain.values).max() <= best.error_bound + plain.error_bound
    assert best.error_bound < 1e-10 * max(best.b_star, 1)


def test_long_chains_have_their_closed_forms():
    assert jaxssp.solve(envs.chain(0, 20_000)).initial_value == pytest.approx(0.25 / 0.9, rel=1e-10)
    # Either outcome of action 0 advances, so shortest paths overrate it, and give up at first.
    size = 20_000
    s = np.arange(size)
    places = np.r_[2 * s, 2 * s, 2 * s + 1], np.r_[s + 1, np.minimum(s + 2, size), 0 * s + size]
    rows = sparse.coo_array((np.repeat([0.5, 0.5, 1], size), places))
    best = jaxssp.solve(envs.from_arrays(rows, np.tile([1.4 / size, 1], (size, 1))))
    assert best.initial_value == pytest.approx(1.4 / size * (size / 1.5 + 2 / 9), rel=1e-10)


def test_a_long_slide_into_a_dead_end_is_avoided():
    size = 20_000  # Action 0 of each state may end, or lead to the next; the last has no way on.
    s = np.arange(size - 1)
    places = np.r_[2 * s, 2 * s, 1], np.r_[s + 1, 0 * s + size, size]
    rows = sparse.coo_array((np.r_[np.full(2 * len(s), 0.5), 1], places), (2 * size, size + 1))
    values = jaxssp.solve(envs.from_arrays(rows, np.tile([1, 7], (size, 1)))).values
    assert values[0] == 7 and np.isinf(values[1:]).all()


def test_a_look_ahead_that_a_free_loop_misleads_does_not_end_the_search():
    size = 200
    moves, costs = np.zeros((size, 3, size + 1)), np.ones((size, 3))
    moves[2:, 0, -1], costs[2, 0] = 1, 18
    moves[0, [0, 1, 2, 2], [0, -1, -1, 2]], costs[0] = [1, 1, 0.5, 0.5], [0, 3, 1]
    moves[1, [0, 1, 1], [-1, -1, 0]], costs[1] = [1, 0.5, 0.5], [4, 2.2, 1]
    np.testing.assert_allclose(jaxssp.solve(envs.from_arrays(moves, costs)).values[:2], [3, 3.7])
