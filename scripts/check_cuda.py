"""Compile the fused kernel and every agent's JAX program for an H100, on a machine without one.

It needs the `cuda13` extra. Nothing is run. It finds compile errors, and calls of a solver that
would take the seeds in turn.
"""

import os
import sys
import time
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from solver_calls import calls_in_turn

from jaxssp import agents, envs
from jaxssp._fused import _binding, _build
from jaxssp._fused._stepped_agents import MAX_ACTIONS, MAX_ACTIVE
from jaxssp._rollout._run import make_job
from jaxssp._sweep import _engines, _tiles
from jaxssp.agents._catalog import BUILT_IN

# What XLA would read from the card. The figures are those of NVIDIA's data sheet.
H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100"
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472  l2_cache_size: 52428800
  device_memory_size: 80000000000  memory_bandwidth: 3350000000000
}
"""
SEEDS = 64

# Each agent of the kernel, with the program that calls it.
CALLS = [
    ("detour", "lsvi-ucb"),
    ("detour", "lsvi-adaptive"),
    ("gridworld", "lsvi-adaptive"),
    ("pendulum", "lsvi-adaptive"),
    ("detour", "horizon-free"),
    ("navigation", "horizon-free"),
]
_LARGE = ("STATES", 256), ("ACTIONS", 8), ("DIM", 16), ("OWN_PROBLEMS", 1)
_WIDEST = ("ACTIONS", MAX_ACTIONS), ("ACTIVE", MAX_ACTIVE), ("BINARY", 0), ("ESCAPES", 1)
KERNELS = [
    _build.Variant("runs", "lsvi_ucb", _LARGE, True, "sm_90"),
    _build.Variant("steps", "replay", _WIDEST, True, "sm_90"),
]

# Sizes that are not powers of two, and each form of the regression, find the most faults.
PROGRAMS: list[tuple[str, str, dict[str, Any]]] = [
    *(("detour", name, {}) for name in BUILT_IN if name != "levis"),
    ("random-mixture", "levis", {"weighting": "variance"}),
    ("detour", "lsvi-ucb", {"planner": "fixed-point"}),
    ("detour", "oafp", {"solver": "grid"}),
    ("detour", "horizon-free", {"solver": "grid"}),
    ("grid-3x4", "lsvi-ucb", {"planner": "fixed-point"}),
    ("grid-3x4", "lsvi-adaptive", {"exploration": "thompson"}),
    ("navigation", "horizon-free", {}),
    ("mountain-car", "lsvi-adaptive", {}),
    ("navigation", "lsvi-adaptive", {"planner": "backups"}),
    ("pendulum", "lsvi-adaptive", {}),
    ("pendulum", "sarsa", {}),
    ("navigation", "lsvi-ucb", {"planner": "fixed-point"}),
    ("grid with goals", "lsvi-adaptive", {}),
    ("puddles with goals", "lsvi-adaptive", {}),
]
_WITH_GOALS: dict[str, dict[str, Any]] = {
    "grid with goals": {"name": "grid-3x4", "goals": "all"},
    "puddles with goals": {"name": "puddle-world", "goals": "all", "radius": 0.05},
}


def tile_inputs(card: Any, problem: str, name: str, options: dict[str, Any]) -> tuple[Any, ...]:
    """The shapes of a tile's job, streams and progress, placed on `card`."""
    env = envs.make(**_WITH_GOALS.get(problem, {"name": problem}))
    job, _ = make_job(env, agents.make(name, env, 128, **options), 128, None, None, None)
    lanes = np.arange(SEEDS, dtype=np.uint32)
    progress, streams = _tiles._begin.eval_shape(job, np.uint32(0), lanes, lanes > 0, 0)
    place = jax.sharding.make_single_device_sharding(card)

    def placed(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=place)

    return jax.tree.map(placed, (jax.eval_shape(lambda job: job, job), streams, progress))


def main() -> None:
    jax.config.update("jax_platforms", "cpu")
    (card,) = topologies.get_topology_desc("", "cuda", target_config=H100, topology="1x1x1").devices
    os.environ["NVCC_APPEND_FLAGS"] = "--Werror=all-warnings"
    for variant in KERNELS:
        started = time.perf_counter()
        _build.load(variant)
        print(f"{variant}: {time.perf_counter() - started:.0f} s", flush=True)

    for call in CALLS:
        inputs = tile_inputs(card, *call, {})
        kernel = _binding.kernel_for(inputs[0], card, own_problems=False)
        _engines.advance_fused.lower(*inputs, 0.0, kernel).compile()
        print(f"{call}: the kernel and its call", flush=True)
    job, streams, progress = inputs
    lanes = jax.ShapeDtypeStruct((SEEDS,), np.uint32, sharding=streams.sharding)
    _tiles._begin.lower(job, np.uint32(0), lanes, np.ones(SEEDS, bool), 0).compile()
    _tiles._conclude.lower(job, progress, None, True).compile()
    print("a tile's start and end", flush=True)
    for program in PROGRAMS:
        started = time.perf_counter()
        lowered = _engines.advance_in_jax.lower(*tile_inputs(card, *program), np.zeros(2, np.int32))
        if calls := calls_in_turn(lowered.as_text(), SEEDS):
            sys.exit(f"{program} calls a solver once for each seed: {calls}")
        lowered.compile()
        print(f"{program}: {time.perf_counter() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
