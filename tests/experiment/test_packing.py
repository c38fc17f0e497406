"""Cells that differ only in numbers share tiles, and no seed notices."""

import dataclasses
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from oracles import assert_same, pytree

import jaxssp
from jaxssp import agents, envs
from jaxssp._sweep import _tiles
from jaxssp.agents._references import Memoryless
from jaxssp.experiment import Experiment, _grid, _packing

slow = pytest.mark.slow
GRID = {"name": "lsvi-ucb", "bonus_scale": [0.25, 1, 2], "horizon": [3, 40]}


@pytest.fixture
def tiles(monkeypatch):
    """The number of real lanes in each tile that is started."""
    seen, start = [], _tiles.Tile.__init__

    def noting(tile, lanes, *arguments, **options):
        seen.append(int(lanes.real.sum()))
        start(tile, lanes, *arguments, **options)

    monkeypatch.setattr(_tiles.Tile, "__init__", noting)
    return seen


def arrays(result):
    return result.regret, result.step_counts, result.plans, result.diagnostics, result.state.totals


def alone(cell, seeds, engine):
    env = envs.make(cell.problem, **cell.problem_options)
    agent = agents.make(cell.agent, env, 30, **{"max_horizon": 64} | cell.agent_options)
    return jaxssp.sweep(env, agent, seeds, 30, engine=engine, keep_state=True, tile_width=8)


def assert_each_is_as_alone(report, engine):
    for cell, result in report.results.items():
        expected = alone(cell, len(result.status), engine)
        if engine == "fused":
            assert_same(arrays(result), arrays(expected))
        else:
            np.testing.assert_allclose(result.regret, expected.regret, atol=1e-9)


@pytest.mark.parametrize("engine", ["fused", pytest.param("jax", marks=slow)])
def test_a_grid_of_settings_shares_tiles(request, tiles, engine, tmp_path):
    if engine == "jax":
        request.getfixturevalue("x64")
    report = Experiment(["detour"], [GRID], 5, 30, tile_width=8, engine=engine).run(tmp_path)
    assert sorted(tiles) == [6, 8, 8, 8]
    assert_each_is_as_alone(report, engine)


@pytest.mark.parametrize("engine", ["fused", "jax"])
@slow
def test_so_does_a_grid_of_problems_of_one_shape(x64, tiles, engine, tmp_path):
    problems = [{"name": "detour", "key": [0, 1], "slowness": [1, 2]}]
    learners = [{"name": "lsvi-ucb", "horizon": 40}]
    report = Experiment(problems, learners, 3, 30, tile_width=8, engine=engine).run(tmp_path)
    assert sorted(tiles) == [4, 8]
    assert_each_is_as_alone(report, engine)


@pytest.mark.parametrize("engine", ["fused", "jax"])
@slow
def test_a_packed_grid_that_is_stopped_goes_on_to_the_bit(engine, tmp_path, monkeypatch):
    plan = Experiment(["detour"], [GRID], 5, 30, tile_width=8, engine=engine)
    whole = plan.run(tmp_path / "whole")
    with monkeypatch.context() as patch:
        chunks, count = _tiles.Tile.chunks, iter(range(10**6))

        def interrupted(tile):
            number = next(count)
            for episodes in chunks(tile):
                yield episodes
                if number == 2:
                    raise KeyboardInterrupt

        patch.setattr(_tiles, "_CHUNK_SECONDS", 1e-9)
        patch.setattr(_tiles.Tile, "chunks", interrupted)
        with pytest.raises(KeyboardInterrupt):
            dataclasses.replace(plan, checkpoint_seconds=0).run(tmp_path / "parts")
    assert list(tmp_path.rglob("running-*"))
    resumed = plan.run(tmp_path / "parts")
    assert_same(*([arrays(r) for r in each.results.values()] for each in (resumed, whole)))
    assert not list(tmp_path.rglob("running-*"))


@slow
def test_padding_builds_no_problem_and_a_tile_builds_each_once(tmp_path, monkeypatch):
    built, problem = [], _grid._problem
    monkeypatch.setattr(_grid, "_problem", lambda *a: built.append(a[2]) or problem(*a))
    learners = [{"name": "lsvi-ucb", "bonus_scale": [0.5, 1]}]
    plan = Experiment([{"name": "detour", "per_seed": True}], learners, 3, 30, tile_width=64)
    built.clear()
    packed = list(plan.run(tmp_path / "packed").results.values())
    assert built == [0, 1, 2]
    apart = dataclasses.replace(plan, tile_width=2).run(tmp_path / "apart").results.values()
    assert_same([r.regret for r in packed], [r.regret for r in apart])


@pytree
class Fixed(Memoryless):
    share: float
    extra: object = None

    def act(self, space, memory, key, state):
        return (self.share * 3).astype("int32")


@pytest.mark.parametrize("extra, count", [(None, 1), (2, 2), ("key", 2)])
@slow
def test_your_own_agents_share_a_tile_unless_that_would_change_a_type(
    tiles, tmp_path, extra, count
):
    extra = jax.random.key(0) if extra == "key" else extra
    learner = {"name": lambda env, episodes, share: Fixed(share, extra), "label": "fixed"}
    report = Experiment(["detour"], [learner | {"share": [0.1, 0.9]}], 3, 30).run(tmp_path)
    assert len(tiles) == count
    for cell, result in report.results.items():
        expected = jaxssp.sweep(envs.detour(), Fixed(cell.agent_options["share"]), 3, 30)
        np.testing.assert_allclose(result.cost, expected.cost, rtol=1e-6)


def backlogs(plan, missing, width=None):
    return [
        _packing.Backlog(str(number), recipe, "fused", width, seeds)
        for number, (recipe, seeds) in enumerate(zip(plan._recipes, missing, strict=True))
    ]


def test_on_a_card_cells_of_one_shape_share_a_launch(monkeypatch):
    learners = [{"name": "lsvi-ucb", "bonus_scale": [0.5, 1, 2]}, "lsvi-adaptive"]
    plan = Experiment([{"name": "detour", "key": [0, 1]}, "random-linear"], learners, 128, 30)
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(platform="gpu")])
    found = _packing.launches(backlogs(plan, [np.arange(128)] * 12), 128, lambda _, n, own: n)
    assert sorted((each.width // 128, each.varies) for each in found) == [
        (1, "nothing"),
        (2, "problem"),
        (3, "agent"),
        (6, "problem"),
    ]


def test_any_layout_has_each_missing_seed_once_in_a_lane_of_its_own():
    rng, plan = np.random.default_rng(0), Experiment(["detour"], [GRID], 1, 30)
    for _ in range(200):
        seeds, width = rng.integers(1, 40, 2).tolist()
        missing = [np.flatnonzero(rng.random(seeds) < rng.choice([0, 0.3, 1])) for _ in range(6)]
        kept = width if rng.random() < 0.5 else None
        found = _packing.launches(backlogs(plan, missing, kept), seeds, lambda *_, w=width: w)
        counts = np.zeros((6, seeds), int)
        for launch in found:
            lanes = [part.lane + n for part in launch.parts for n in range(len(part.seeds))]
            assert len(set(lanes)) == len(lanes) and max(lanes) < width
            for part in launch.parts:
                counts[int(part.name), part.seeds] += 1
                first = int(part.name) * seeds if seeds < width else 0
                assert not kept or part.lane == (first + part.start) % width
        assert counts.max() <= 1 and all(counts[n, own].all() for n, own in enumerate(missing))


@slow
def test_continuous_problems_that_differ_in_a_number_share_a_tile(x64, tiles, tmp_path):
    problem = {"name": "puddle-world", "features": "radial", "side": 6, "width": [0.5, 0.7]}
    experiment = Experiment([problem], ["sarsa"], 1, 3, tile_width=2)
    report = experiment.run(tmp_path, progress=False)
    assert tiles == [2]
    for cell, result in report.results.items():
        env = envs.make(cell.problem, **cell.problem_options)
        np.testing.assert_allclose(result.cost, jaxssp.sweep(env, agents.sarsa(), 1, 3).cost)
