"""Many seeds of one run."""

import dataclasses
import os
import threading
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

import jax
import numpy as np
from tqdm.auto import tqdm

from jaxssp._arguments import integer
from jaxssp._record import Record
from jaxssp._result import Result
from jaxssp._run import describe, make_job
from jaxssp._tiles import Tile


def sweep(env, agent, num_seeds, num_episodes, *, seed=0, max_steps=None, record=None, tile_width=32, progress=True, keep_state=False):
    job, ts = make_job(env, agent, num_episodes, max_steps, record, None)
    def work(first):
        tile = Tile(job, seed, first, min(tile_width, num_seeds-first), tile_width, ts, jax.devices()[0])
        for _ in tile.chunks(): pass
        return tile.result(keep_state)
    with ThreadPoolExecutor(2) as pool:
        parts = list(pool.map(work, range(0, num_seeds, tile_width)))
    r = jax.tree.map(lambda *x: np.concatenate(x), *parts)
    return dataclasses.replace(r, episodes=job.points, settings=describe(job))
