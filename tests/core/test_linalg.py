"""Factorizations under vmap: their values, and the deadlock that they avoid."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from solver_calls import calls_in_turn

from jaxssp._core import _linalg

# Two cores and two tiles, each with a batch that jaxlib would split.
CROWDED = """
import os
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import jaxssp
from jaxssp import agents, envs
env = envs.random_linear(0, num_states=32, num_actions=4, dim=24)
for name, episodes in ("lsvi-ucb", 200), ("psrl", 100), ("horizon-free", 5):
    agent = agents.make(name, env, episodes)
    print(jaxssp.sweep(env, agent, 32, episodes, tile_width=16, engine="jax").status.any())
"""


@pytest.mark.parametrize("size", [3, 24, 64])
def test_nested_vmaps_agree_with_numpy(size):
    rng = np.random.default_rng(size)
    roots = rng.normal(size=(3, 6, size, size))
    matrices = roots @ roots.swapaxes(-1, -2) / size + np.eye(size)
    vector = rng.normal(size=size)

    def everything(matrix):
        factor, inverse = _linalg.cholesky_and_inverse(matrix)
        return factor, inverse, _linalg.solve(matrix, vector), _linalg.eigh(matrix)[0]

    factors = np.linalg.cholesky(matrices)
    solutions = np.linalg.inv(matrices) @ vector
    expected = factors, np.linalg.inv(factors), solutions, np.linalg.eigvalsh(matrices)
    for found, wanted in zip(
        jax.jit(jax.vmap(jax.vmap(everything)))(matrices), expected, strict=True
    ):
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_a_gpu_factors_all_seeds_in_one_call():
    def in_turn(function):
        traced = jax.jit(jax.vmap(function)).trace(np.ones((16, 5, 5), np.float32))
        program = traced.lower(lowering_platforms=("cuda",)).as_text()
        assert "cusolver" in program
        return calls_in_turn(program, 16)

    assert not in_turn(lambda matrix: _linalg.solve(matrix, matrix[0]))
    assert not in_turn(_linalg.cholesky_and_inverse) and not in_turn(_linalg.eigh)
    assert in_turn(lambda matrix: jax.lax.linalg.lu(matrix[:4])) == ["cusolver_getrf_ffi on 16x4x5"]


@pytest.mark.slow
def test_a_tile_on_every_core_does_not_deadlock():
    done = subprocess.run(
        [sys.executable, "-c", CROWDED], capture_output=True, text=True, timeout=600, check=True
    )
    assert done.stdout.split() == ["False"] * 3
