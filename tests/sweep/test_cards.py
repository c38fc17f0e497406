"""Sizing against described cards. Nothing runs."""

from types import SimpleNamespace

import pytest

from jaxssp import agents, envs
from jaxssp._core._tree import num_bytes
from jaxssp._rollout._run import make_job
from jaxssp._sweep import _sizing, _tiles
from jaxssp._sweep._lanes import split

H100 = {"bytes_limit": 60e9}


def job_of(env, name="lsvi-ucb"):
    return make_job(env, agents.make(name, env, 50), 50, None, 1, None)[0]


def size(job, seeds, cards=1, stats=H100, **options):
    card = SimpleNamespace(platform="gpu", memory_stats=lambda: stats)
    return _sizing.size(job, 0, seeds, [card] * cards, engine="jax", **options)


@pytest.mark.parametrize("stats", [H100, None])
def test_a_tile_fills_the_card_and_leaves_a_buffer_room(env, stats):
    assert size(job_of(env), 2**20, stats=stats).width == 2**16
    job = job_of(envs.navigation())
    sizing = size(job, 10**6, stats=stats)
    assert sizing.max_state_bytes >= 8 * sizing.width * num_bytes(_tiles.state_shapes(job, 0))


def test_few_seeds_cost_in_proportion_also_in_an_experiment():
    sizing = size(job_of(envs.mountain_car(), "lsvi-adaptive"), 8, 8, may_gain_seeds=True)
    assert sizing.width == 8 and sizing.tile_bytes < 1e9


@pytest.mark.parametrize("seeds", [1000, 40_000, 65_536, 100_000, 600_000, 3_000_000])
@pytest.mark.parametrize("cards, processes", [(1, 1), (8, 1), (4, 2), (1, 8), (3, 1)])
def test_all_cards_are_busy_for_equally_long(env, seeds, cards, processes):
    width = size(job_of(env), seeds, cards, processes=processes, may_gain_seeds=True).width
    tiles, everywhere = len(split(range(seeds), width)), cards * processes
    assert tiles >= everywhere
    assert -(-tiles // everywhere) * width <= 1.07 * seeds / everywhere


def test_the_cells_of_a_grid_count_together(env):
    assert size(job_of(env), 128, num_lanes=50 * 128).width == 50 * 128
