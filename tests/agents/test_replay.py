"""lsvi-adaptive's replay, against a literal NumPy transcription that keeps the whole history."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import logged_steps

import jaxssp
from jaxssp import agents, envs

S, A, STEPS, CAPACITY = 12, 3, 260, 40
BONUS_SCALE = 7.0  # So that a short history has neglected actions.
KEY = jax.random.key(0)


class Literal:
    """The manual's formulas. `rows` holds steps, and states that no step left."""

    def __init__(self, features, mask, bonus_scale):
        self.features, self.mask, self.bonus_scale = features, mask, bonus_scale
        self.weights = np.zeros((A, features.shape[1]))
        self.rows, self.seen, self.costs, self.episodes, self.information = [], [], [], 0, 0.0
        self.foreign = 0

    def is_log(self):
        return self.foreign > len(self.costs) // 3

    def sizes(self):
        """G and L."""
        k, costs = self.episodes, np.array(self.costs)
        lumpiness = min((k + 1) * (costs**2).sum() / (costs.sum() or 1) ** 2, 1)
        age = k * (1 + 4 * lumpiness) / (7 * (self.information + 1))
        growth = age if age < 1 else np.sqrt(1 + np.log(age) / 2)
        return self.bonus_scale * growth, np.log(np.e + k)

    def known(self, state, action):
        """x, and the mean cost and squared error."""
        own = [(s, cost, square) for s, a, cost, square in self.seen if a == action]
        states, costs, squares = np.array(own).reshape(-1, 3).T
        x, cost, square = self.regress(state, states.astype(int), costs, squares)
        return x, max(cost, 0) / max(1 - x, 1e-3), max(square, 0)

    def q(self, state, sizes):
        """Q, and Q less the bonus."""
        (growth, log), widened = sizes, self.weights @ self.features[state]
        least = widened[self.mask[state]].min()
        plain = least + (0.6 if self.is_log() else 0.2) * (widened - least)
        x, cost, variance = np.array([self.known(state, action) for action in range(A)]).T
        onward = np.maximum(plain - cost, 0)
        unseen = np.minimum(0.4 * cost * onward, 0.49 * log * onward**2 * x) + onward**2 * x**3
        bonus = growth * np.sqrt(log * x * (0.85**2 * variance + unseen))
        return plain, np.where(self.mask[state], plain - bonus, np.inf)

    def action(self, state):
        """The choice, unless it is random; and whether a neglected action was forced."""
        x = np.array([self.known(state, action)[0] for action in range(A)])
        tries = 0.7 * max(self.sizes()[0], self.bonus_scale)
        q = self.q(state, self.sizes())[1]
        is_open = q <= q.min() + 4 * sum(self.costs) / (self.episodes + 1)
        if x[is_open].max() * tries * (np.log(2 * (1 / x)[is_open].mean()) - 1) > 1:
            return (x * is_open).argmax(), True
        return q.argmin(), False

    def observe(self, step):
        if self.rows and not (last := self.rows[-1]).at_goal:
            views = [(*self.features[s], *self.mask[s]) for s in (last.next_state, step.state)]
            if views[0] != views[1]:  # A time-out.
                self.rows.append(last.next_state)
        latest, held, sizes = len(self.rows), min(len(self.rows), CAPACITY - 2), self.sizes()
        q = [self.q(state, sizes) for state in range(S)]
        self.rows.append(step)
        self.costs.append(step.cost)
        self.episodes += step.at_goal
        time, episode_cost = len(self.costs) + 1, sum(self.costs) / (self.episodes + 1)
        unit = min(max(self.costs), episode_cost) or 1
        surcharge = max(unit / np.sqrt(time) - min(self.costs), 0)

        def error_of(old):
            onward = 0 if old.at_goal else max(q[old.next_state][1].min(), 0)
            return old.cost + surcharge + onward - q[old.state][0][old.action]

        def slowing_of(old):
            x, _, variance = self.known(old.state, old.action)
            return min(10 * variance / (episode_cost or 1) ** 2, 0.15) / x

        share = np.float32((latest * 2654435769 % 2**32 >> 8) / 2**24)
        last = latest - int((share * share) * (share * share) * np.float32(held))
        stretch, carried = [], 0.0
        fading = np.sqrt(max(time / CAPACITY, 1)) / max(4 * float(share) ** 3, 1 / 8)
        for old in reversed(self.rows[max(last - 15, latest - held) : last + 1]):
            if not hasattr(old, "action"):
                carried = 0.0
                continue
            error = error_of(old) + (0 if old.at_goal else 0.8 * carried)
            stretch.append((old, error, slowing_of(old) * fading))
            carried = error if q[old.state][1][old.action] == q[old.state][1].min() else 0.0
        error, x = error_of(step), self.known(step.state, step.action)[0]
        self.weights = self.weights + self.change(stretch, step, error / (1 + slowing_of(step)))
        self.seen.append((step.state, step.action, step.cost, error**2 * (1 - x) ** 3))
        self.information += x
        self.foreign += q[step.state][1][step.action] > q[step.state][1].min()


class LiteralSparse(Literal):
    def regress(self, state, states, costs, squares):
        has = (self.features[states] > 0)[:, self.features[state] > 0]
        return [np.mean(sums / (1 + has.sum(axis=0))) for sums in (1, costs @ has, squares @ has)]

    def change(self, stretch, step, error):
        change, counts = np.zeros((2, *self.weights.shape))
        for old, _, _ in stretch:
            counts[old.action] += self.features[old.state] > 0
        for old, old_error, slowing in stretch:
            rates = 0.6 * (self.features[old.state] > 0) / (counts[old.action] + 0.5 + slowing)
            change[old.action] += rates * old_error
        change[step.action] += 0.4 * error * (self.features[step.state] > 0)
        return change


class LiteralWhitened(Literal):
    @property
    def units(self):
        return self.features / np.linalg.norm(self.features, axis=1, keepdims=True)

    def regress(self, state, states, costs, squares):
        unit, seen = self.units[state], self.units[states]
        gain = np.linalg.solve(np.eye(len(unit)) + seen.T @ seen, unit)
        return gain @ unit, gain @ seen.T @ costs, gain @ seen.T @ squares

    def plan(self):
        seen = self.units[[state for state, *_ in self.seen]]
        gram = seen.T @ seen
        self.whitening = np.linalg.inv(np.eye(len(gram)) + gram / (0.02 * len(seen) or 1))

    def change(self, stretch, step, error):
        def overlap(first, second):
            return self.features[first.state] @ self.whitening @ self.features[second.state]

        moves = [(step, 0.2 * error / overlap(step, step))]
        for old, old_error, slowing in stretch:
            shared = sum(abs(overlap(old, x)) for x, *_ in stretch if x.action == old.action)
            moves.append((old, 0.6 * old_error / (shared + (0.5 + slowing) * overlap(old, old))))
        change = np.zeros_like(self.weights)
        for old, length in moves:
            change[old.action] += length * self.whitening @ self.features[old.state]
        return change


@pytest.mark.parametrize("kind", ["sparse", "whitened"])
@pytest.mark.slow
def test_replay_equals_its_transcription(x64, kind):
    """With masks, goals, time-outs, padding, free steps and a ring that wraps.

    The actions are greedy at first, and then random, so that the steps come to count as a log.
    """
    rng = np.random.default_rng(0)
    mask = rng.random((S, A)) < 0.7
    mask[np.arange(S), rng.integers(0, A, S)] = True
    if kind == "sparse":
        given = envs.tile_coding(np.arange(S), 3, 3)
        literal = LiteralSparse((given > 0) / 3, mask, BONUS_SCALE)
    else:
        given = rng.normal(size=(S, 5))
        literal = LiteralWhitened(given, mask, BONUS_SCALE)
        literal.plan()
    space = envs.make_space(A, num_states=S, features=given, action_mask=mask)
    agent = agents.lsvi_adaptive(planner="replay", buffer_size=CAPACITY, bonus_scale=BONUS_SCALE)
    observe, plan, act = (
        jax.jit(getattr(type(agent), name)) for name in ("observe", "plan", "act")
    )
    memory, plans, forced = plan(agent, space, agent.init(space), KEY, 0), 0, []
    for t, step in enumerate(logged_steps(rng, mask, STEPS)):
        if t < 70:
            assert not literal.is_log()
            greedy = literal.q(step.state, literal.sizes())[1].argmin()
            step = dataclasses.replace(step, action=np.int32(greedy))
        if t > 40 and t % 4 == 0 and memory.payments.escape_chance(space.dim) == 0:
            action, is_forced = literal.action(step.state)
            assert act(agent, space, memory, KEY, step.state) == action
            forced.append(is_forced)
        padded, _ = observe(agent, space, memory, dataclasses.replace(step, valid=np.False_))
        jax.tree.map(np.testing.assert_array_equal, padded, memory)
        memory, due = observe(agent, space, memory, step)
        literal.observe(step)
        if due:
            memory, plans = plan(agent, space, memory, KEY, 0), plans + 1
            literal.plan()
    plain, hopeful = np.swapaxes([literal.q(state, literal.sizes()) for state in range(S)], 0, 1)
    found = jax.vmap(lambda state: agent.q_values(space, memory, state))(jnp.arange(S))
    np.testing.assert_allclose(found, hopeful, atol=1e-9)
    assert agent.policy(space, memory).tolist() == hopeful.argmin(axis=1).tolist()
    assert plans == (2 if kind == "whitened" else 0) and len(literal.rows) > STEPS
    assert literal.is_log()
    assert (plain - hopeful)[mask].mean() > 0.01 and 0 < np.mean(forced) < 1


@pytest.mark.parametrize("features", [np.eye(3, 40), np.eye(3, 40) + 0.01], ids=["sparse", "dense"])
@pytest.mark.slow
def test_a_time_out_after_an_action_was_chosen_joins_no_steps_and_gaps_are_true(features):
    space = envs.make_space(2, num_states=3, features=features)
    driver = jaxssp.Driver(agents.lsvi_adaptive(buffer_size=256, bonus_scale=0), space)
    for action in [0, 1] * 300:
        driver.observe(0, action, 1.0 + 4 * action, 1, False)
        driver.act(1)
        driver.observe(2, action, 10.0, None, True)
        driver.observe(1, action, 1.0, None, True)
    np.testing.assert_allclose(driver.q_values(0), [2, 6], atol=0.02)


@pytest.mark.parametrize("name, first", [("sarsa", 0.3), ("lsvi-adaptive", 0.4 + 0.6 * 8 / 8.5)])
def test_an_index_that_is_repeated_does_not_lengthen_a_step(name, first):
    features = envs.sparse_features(lambda state: jnp.zeros(8, int), 100)
    space, agent = envs.make_space(1, features=features, state=0.0), agents.make(name, envs.chain())
    step = agents.Transition(0.0, np.int32(0), 1.0, 0.0, np.True_, 0.0, np.True_)
    memory, _ = jax.jit(agent.observe)(space, agent.init(space), step)
    assert agent.q_values(space, memory, 0.0)[0] == pytest.approx(first, abs=0.01)


@pytest.mark.slow
def test_replay_finds_the_optimal_values_of_a_table():
    env = envs.grid_3x4()
    agent = agents.lsvi_adaptive(planner="replay")
    memory = jaxssp.run(env, agent, KEY, 2000, record=1).agent_state
    best = jaxssp.solve(env).initial_value
    assert jaxssp.evaluate(env, agent.policy(env.space, memory))[env.reset(KEY)] < 1.1 * best
    assert agent.q_values(env.space, memory, env.reset(KEY)).min() == pytest.approx(best, rel=0.2)


@pytest.mark.parametrize("features", ["tiles", "radial"])
@pytest.mark.slow
def test_replay_learns_the_pendulum_in_fewer_steps_than_sarsa(features):
    env = envs.pendulum(features)
    ours, theirs = (
        jaxssp.sweep(env, agents.make(name, env), 4, 200, record=4, progress=False).cost
        for name in ("lsvi-adaptive", "sarsa")
    )
    assert ours[:, -1].mean() < min(16_000, 0.9 * theirs[:, -1].mean())
    assert ((ours[:, -1] - ours[:, -2]) / 50).max() < 65


@pytest.mark.parametrize("features", ["tiles", "radial"])
@pytest.mark.slow
def test_replay_ignores_the_unit_of_cost_and_the_scale_of_features(features):
    def steps(unit, scale):
        grid, places = envs.gridworld(), np.arange(envs.gridworld().num_states)
        table = envs.tile_coding(places, 8, 4)
        if features == "radial":
            table = np.asarray(jax.vmap(envs.radial_features(0, len(places), 20))(places))
        env = envs.with_features(grid, scale * table)
        env = dataclasses.replace(env, costs=unit * env.costs)
        return jaxssp.sweep(env, agents.lsvi_adaptive(), 2, 30, progress=False).steps

    np.testing.assert_array_equal(steps(2.0**-6, 2.0**5), steps(1, 1))


@pytest.mark.slow
def test_a_million_features_take_memory_that_does_not_grow():
    wide = envs.tile_features([0, 0], [1, 1], 360, tilings=8)
    env = envs.with_features(envs.puddle_world(), wide)
    agent = agents.make("lsvi-adaptive", env, buffer_size=256)
    result = jaxssp.run(env, agent, KEY, 100, max_steps=1000, record=1)
    assert env.dim > 4_000_000 and result.diagnostics["anchors"] == 254
    shapes = [jax.tree.map(np.shape, m) for m in (result.agent_state, agent.init(env.space))]
    assert str(shapes[0]) == str(shapes[1])


def test_what_cannot_be_done_is_refused_with_a_remedy(env):
    acrobot = envs.acrobot()
    with pytest.raises(ValueError, match="use lsvi-adaptive with planner='auto'"):
        agents.make("lsvi-ucb", acrobot, b_star=100, horizon=200)
    with pytest.raises(ValueError, match="use lsvi-adaptive with planner='auto'"):
        agents.make("lsvi-adaptive", acrobot, planner="backups")
    with pytest.raises(ValueError, match="needs features of states"):
        agents.make("lsvi-adaptive", env, planner="replay")
    with pytest.warns(UserWarning, match="replay, which ignores noise_factor:"):
        agents.make("lsvi-adaptive", acrobot, bonus_scale=0.5, noise_factor=0.5)
