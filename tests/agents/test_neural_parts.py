"""The parts of `lsvi-neural` and `dqn`, each beside plain NumPy."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import logged_steps

from jaxssp import envs
from jaxssp.agents._neural import _linear, _sampling
from jaxssp.agents._neural._history import BLOCK, History, Rows
from jaxssp.agents._neural._inputs import Spread

STATES, ACTIONS, DIM = 5, 3, 4


def filled(steps, capacity, mask):
    space = envs.make_space(ACTIONS, num_states=STATES, action_mask=mask)
    add, history = (
        jax.jit(lambda history, step: history.add(space, step)),
        History.empty(space, capacity),
    )
    for step in steps:
        history = add(history, step)
        history = add(history, dataclasses.replace(step, valid=np.False_))
    return jax.device_get(history)


@pytest.mark.parametrize("count", [20, 200])
def test_a_history_holds_the_latest_steps_across_goals_cuts_and_its_end(count):
    rng = np.random.default_rng(count)
    mask = np.eye(STATES, ACTIONS) == 0
    steps = logged_steps(rng, mask, count)
    history = filled(steps, 48, mask)
    rows = history.stretches((history.end + 1 + np.arange(48)) % 48, 1)
    found = [
        (
            rows.inputs[0, i].argmax(),
            rows.actions[0, i],
            rows.costs[0, i],
            STATES if rows.at_goal[0, i] else rows.inputs[1, i].argmax(),
        )
        for i in np.flatnonzero(rows.is_step[0])
    ]
    assert len(found) >= min(count, 40)
    assert found == [
        (s.state, s.action, np.float32(s.cost), s.next_state) for s in steps[-len(found) :]
    ]
    is_state = rows.inputs[0].any(axis=1)
    np.testing.assert_array_equal(rows.masks[0, is_state], mask[rows.inputs[0, is_state].argmax(1)])


def test_inputs_are_standardized_whatever_their_offset_and_a_rare_one_stays_small():
    rng = np.random.default_rng(0)
    columns = 1000 + rng.normal(size=500), 1e-6 * rng.random(500), np.arange(500) == 7, np.ones(500)
    inputs = np.stack(columns, axis=1).astype(np.float32)
    spread = jax.lax.scan(lambda s, x: (s.add(x, True), None), Spread.empty(4), inputs)[0]
    scaled = np.asarray(spread.scaling()(inputs))
    np.testing.assert_allclose(scaled.mean(axis=0), 0, atol=2e-3)
    np.testing.assert_allclose(scaled.std(axis=0)[[0, 1, 3]], [1, 1, 0], atol=2e-3)
    assert np.ptp(scaled[:, 2]) == pytest.approx(8)


@pytest.mark.parametrize("steps", [0, 40, 3000, 9000])
def test_a_samples_counts_give_each_stored_block_a_weight_of_one(steps):
    capacity = 256 * BLOCK
    history = History.empty(envs.make_space(ACTIONS, num_states=STATES), capacity)
    history = dataclasses.replace(history, end=steps % capacity, filled=min(steps, capacity))
    priorities = np.random.default_rng(0).uniform(0.3, 3, 256)

    def weights(key):
        blocks, counts = _sampling.sampled(history, priorities, key)
        return jnp.zeros(256).at[blocks].add(counts)

    mean = jax.vmap(weights)(jax.random.split(jax.random.key(0), 4000)).mean(axis=0)
    np.testing.assert_allclose(mean, np.arange(256) * BLOCK < steps, atol=0.15)
    assert mean.sum() == pytest.approx(min(-(-steps // BLOCK), 256), rel=0.01)


def random_rows(rng, length=6, count=9):
    shape = length + 1, count
    masks = rng.random((*shape, ACTIONS)) < 0.7
    actions = rng.integers(ACTIONS, size=shape)
    np.put_along_axis(masks, actions[..., None], True, axis=-1)
    kinds = rng.choice(3, shape, p=[0.1, 0.75, 0.15]).astype(np.int8)
    return Rows(None, masks, actions, rng.random(shape), kinds), rng.normal(size=(*shape, DIM))


def literal_targets(weights, grams, phi, rows, beta, step_cost):
    """The targets as the manual writes them, one step at a time."""

    def at(t, n):
        mask, wide = rows.masks[t, n], weights @ phi[t, n]
        widths = np.sqrt([phi[t, n] @ np.linalg.solve(gram, phi[t, n]) for gram in grams])
        kept = 1 - beta * (widths - (beta < 0) * widths[mask].min())
        plain = wide[mask].min() + (wide - wide[mask].min()) / 4
        q_values = np.where(plain > 0, kept * plain, plain).clip(0)
        action = rows.actions[t, n]
        return (
            q_values[mask].min(),
            q_values[action],
            max(kept[action], 0),
            wide[action] - plain[action],
        )

    def lambda_return(t, n):
        if rows.kinds[t, n] == 2:
            return rows.costs[t, n]
        value, q_value, kept, _ = at(t + 1, n)
        if t + 2 == len(phi) or rows.kinds[t + 1, n] == 0:
            return rows.costs[t, n] + value
        trace = 0.8 * np.exp(-0.1 * (q_value - value) / step_cost)
        return rows.costs[t, n] + (1 - trace) * value + trace * kept * lambda_return(t + 1, n)

    places = np.ndindex(len(phi) - 1, phi.shape[1])
    return np.reshape([lambda_return(t, n) + at(t, n)[3] for t, n in places], (len(phi) - 1, -1))


@pytest.mark.parametrize("beta", [0.0, 0.6, -2.0])
def test_a_refit_is_damped_least_squares_on_lambda_returns(x64, beta):
    rng = np.random.default_rng(1)
    rows, phi = random_rows(rng)
    counts = rng.uniform(0.5, 2, 9) * (rows.kinds[:-1] > 0)
    start = rng.normal(size=(ACTIONS, DIM))
    linear, widths = jax.jit(_linear.refitted, static_argnums=6)(
        start, phi, rows, counts, beta, 0.5, 2
    )

    flat, actions, total, eye = (
        phi[:-1].reshape(-1, DIM),
        rows.actions[:-1].ravel(),
        counts.sum(),
        np.eye(DIM),
    )
    shares = [counts.ravel() * (actions == a) for a in range(ACTIONS)]
    grams = [flat.T @ (share[:, None] * flat) for share in shares]
    lambdas, weights = [gram + (0.01 + 1e-6 * total) * eye for gram in grams], start
    for _ in range(2):
        wanted = literal_targets(weights, lambdas, phi, rows, beta, 0.5).ravel()
        errors = wanted - (flat * weights[actions]).sum(axis=1)
        damped = sum(grams) + 0.0005 * (total + 1) * eye
        common = np.linalg.solve(damped, flat.T @ (counts.ravel() * errors))
        errors -= flat @ common
        own = [
            np.linalg.solve(gram + 0.005 * (total + 1) * eye, flat.T @ (share * errors))
            for gram, share in zip(grams, shares, strict=True)
        ]
        weights = weights + common + own
    np.testing.assert_allclose(linear.weights, weights, rtol=1e-8)
    expected = [x @ np.linalg.solve(lambdas[a], x) for x, a in zip(flat, actions, strict=True)]
    np.testing.assert_allclose(np.ravel(widths) ** 2, expected, rtol=1e-8)


@pytest.mark.parametrize("size", [31, 65])
def test_a_matrix_is_factored_rightly_in_parts(x64, size):
    rows = np.random.default_rng(3).normal(size=(100, size))
    expected = np.linalg.inv(np.linalg.cholesky(rows.T @ rows))
    np.testing.assert_allclose(jax.jit(_linear._inverse_root)(rows.T @ rows), expected, atol=1e-12)


def test_a_step_joins_lambda_and_only_ever_raises_its_own_q(x64):
    rng = np.random.default_rng(2)
    linear, gram = _linear.Linear.empty(ACTIONS, DIM), np.eye(DIM)
    for error in rng.normal(size=12):
        phi, before = rng.normal(size=DIM), np.asarray(linear.weights)
        novelty = phi @ np.linalg.solve(gram, phi)
        linear, gram = linear.after_step(phi, 1, error, True), gram + np.outer(phi, phi)
        raised = 0.6 * max(error, 0) * novelty / (novelty + 0.005)
        np.testing.assert_allclose((linear.weights - before) @ phi, [0, raised, 0], atol=1e-12)
    np.testing.assert_allclose(linear.whiten[1].T @ linear.whiten[1], np.linalg.inv(gram))
    np.testing.assert_array_equal(linear.whiten[0], np.eye(DIM))
