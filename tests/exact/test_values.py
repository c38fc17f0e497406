import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hard_problems import corridor, gamble, linear_program, slow_cycle
from oracles import awkward_problem, brute_force, policy_value, random_factors

import jaxssp
from jaxssp import envs
from jaxssp.envs._readers import _factors
from jaxssp.envs._values import _functions, _totals

FEATURES, THETA, MU = random_factors(0, states=4)
MOVES, COSTS = FEATURES @ MU.T, FEATURES @ THETA


def optimal(transitions, costs):
    return jaxssp.optimal_values(envs.unchecked(transitions, costs))


@pytest.mark.slow
def test_values_match_brute_force_under_jit_and_vmap(x64):
    transitions, costs = map(np.array, zip(*map(awkward_problem, range(100)), strict=True))
    expected = np.array([brute_force(*pair) for pair in zip(transitions, costs, strict=True)])
    assert np.isinf(expected).any()
    np.testing.assert_allclose(jax.jit(jax.vmap(optimal))(transitions, costs), expected, atol=1e-11)
    policy = np.array([[0.5, 0.5, 0], [0, 0, 1], [0.2, 0.3, 0.5], [1, 0, 0]])
    found = jax.vmap(lambda *x: jaxssp.policy_values(envs.unchecked(*x), policy))(
        transitions, costs
    )
    expected = [policy_value(*pair, policy) for pair in zip(transitions, costs, strict=True)]
    np.testing.assert_allclose(found, expected, atol=1e-11)


@pytest.mark.slow
def test_derivatives_match_finite_differences(x64):
    rng = np.random.default_rng(0)
    point = MOVES, COSTS, rng.dirichlet(np.ones(3), 4)

    def ours(transitions, costs, policy):
        env = envs.unchecked(transitions, costs)
        return jnp.stack([jaxssp.optimal_values(env)[0], jaxssp.policy_values(env, policy)[0]])

    def theirs(transitions, costs, policy):
        transitions, policy = (x / x.sum(-1, keepdims=True) for x in (transitions, policy))
        return np.array(
            [brute_force(transitions, costs)[0], policy_value(transitions, costs, policy)[0]]
        )

    for number, jacobian in enumerate(jax.jit(jax.jacrev(ours, (0, 1, 2)))(*point)):
        step = 1e-6 * rng.normal(size=point[number].shape)
        up, down = (
            theirs(*point[:number], point[number] + h, *point[number + 1 :]) for h in (step, -step)
        )
        np.testing.assert_allclose(
            jacobian.reshape(2, -1) @ step.ravel(), (up - down) / 2, atol=1e-12
        )


@pytest.mark.parametrize("form", ["dense", "sweeps", "factored"])
@pytest.mark.slow
def test_the_gradient_in_the_costs_is_the_expected_visits(form, monkeypatch):
    if form != "dense":
        monkeypatch.setattr(
            *((_totals, "_MAX_DENSE") if form == "sweeps" else (_factors, "_MAX_TABULATED")), 0
        )
        _functions._optimal_values.clear_cache()
    env = envs.from_factors(FEATURES, THETA, MU)
    chosen = np.eye(3)[jaxssp.solve(env).policy]
    visits = np.linalg.inv(np.eye(4) - np.einsum("sa,sat->st", chosen, MOVES[..., :-1]))[0]

    def start(costs):
        return jaxssp.optimal_values(dataclasses.replace(env, costs=costs))[0]

    np.testing.assert_allclose(jax.grad(start)(env.costs), visits[:, None] * chosen, rtol=1e-4)
    other = COSTS[:, ::-1].astype(np.float32)
    assert start(other) == pytest.approx(brute_force(MOVES, other)[0], rel=1e-5)


@pytest.mark.slow
def test_a_slippery_grid_is_solved_and_a_hopeless_precision_gives_nan():
    grid = envs.gridworld("\n".join(["S..", *["..."] * 18, "..G"]))
    found = jaxssp.optimal_values(dataclasses.replace(grid, reference=None))
    np.testing.assert_allclose(found, jaxssp.solve(grid).values, rtol=1e-5)
    assert np.isnan(optimal([[[1 - 1e-7, 1e-7]]], [[1.0]]))


@pytest.mark.slow
def test_a_small_value_beside_a_large_one_and_an_infinite_cost(monkeypatch):
    assert optimal([[[0.5, 0.5], [0, 1]]], [[1, np.inf]]) == 2
    env = envs.from_arrays([[[0.5, 0.5], [0, 1]]], [[1, 1]])
    assert jaxssp.optimal_values(dataclasses.replace(env, costs=jnp.array([[1, np.inf]]))) == 2
    monkeypatch.setattr(_totals, "_MAX_DENSE", 0)
    found = optimal([[[0, 0, 1]], [[0, 0.999, 0.001]]], [[1e6], [0.01]])
    np.testing.assert_allclose(found, [1e6, 10], rtol=1e-3)


def padded(transitions, costs, size=60):
    """The optimal values, from a problem of one shape, so that few programs are compiled."""
    states, actions = costs.shape
    moves, prices = np.zeros((size, 3, size + 1)), np.zeros((size, 3))
    moves[:states, :actions, [*range(states), size]] = transitions
    prices[:states, :actions] = costs
    return np.asarray(optimal(moves, prices))[:states]


@pytest.mark.parametrize("wide, size", [(False, 60), (True, 60), (False, 61)])
@pytest.mark.slow
def test_corridors_with_free_loops_match_a_linear_program(wide, size, monkeypatch):
    monkeypatch.setattr(_totals, "_MAX_DENSE", 60)  # The larger problem is solved by sweeps.
    for seed in range(16):  # Each has a T* that float32 can resolve.
        problem = corridor(seed, 60, 0.4 + seed % 2 / 5)
        with jax.enable_x64(wide):
            found = padded(*problem, size)
        expected = linear_program(*problem)
        np.testing.assert_allclose(found, expected, rtol=1e-7 if wide else 1e-4, atol=1e-7)


@pytest.mark.slow
def test_a_small_gain_repeated_in_place_is_right_or_nan():
    assert np.isnan(optimal([[[0, 1], [1 - 1e-6, 1e-6]]], [[1, 9e-7]]))
    assert optimal([[[0, 1], [1 - 1e-4, 1e-4]]], [[1, 9.99e-5]]) == pytest.approx(0.999, rel=1e-6)
    with jax.enable_x64(True):
        found = [padded(*slow_cycle(chance, 1))[0] for chance in (1e-6, 1e-12, 1e-16, 1e-40)]
    np.testing.assert_allclose(found, [0.9, 0.9, np.nan, np.nan], rtol=1e-12)


@pytest.mark.parametrize("size", [60, 61])
@pytest.mark.slow
def test_a_gain_too_small_to_see_gives_nan(size, monkeypatch):
    monkeypatch.setattr(_totals, "_MAX_DENSE", 60)  # The larger problem is solved by sweeps.
    problems = [slow_cycle(chance, 30) for chance in (0.1, 1e-9, 1e-20)]
    problems += [gamble(30, must_stop=True), gamble(30, must_stop=False)]
    found = [padded(*problem, size)[0] for problem in problems]
    np.testing.assert_allclose(found, [0.9, np.nan, np.nan, 2 / 9, np.nan], rtol=1e-5)


@pytest.mark.slow
def test_negative_costs_are_solved_unless_a_loop_earns():
    expected = linear_program(MOVES, COSTS - 0.6)
    np.testing.assert_allclose(padded(MOVES, COSTS - 0.6), expected, rtol=1e-5)
    ring, _ = slow_cycle(0, 4)
    assert np.isnan(padded(ring, np.tile([1, -0.1], (4, 1)))).all()


@pytest.mark.slow
def test_values_and_gradients_run_under_jaxs_debugging_options():
    transitions, costs = corridor(0, 8, 0.5)
    env = envs.from_arrays(transitions, costs, layout="SAS")
    policy = jaxssp.solve(env).policy

    def both(costs):
        changed = dataclasses.replace(env, costs=costs)
        return jaxssp.optimal_values(changed)[0] + jaxssp.policy_values(changed, policy)[0]

    with (
        jax.debug_nans(True),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
    ):
        value, visits = jax.value_and_grad(both)(env.costs)
    assert value == pytest.approx(2 * linear_program(transitions, costs)[0], rel=1e-5)
    assert (visits * costs).sum() == pytest.approx(float(value), rel=1e-5)
