"""The fused kernel: agents in C++, for the CPU and for CUDA.

The JAX code defines every algorithm. The kernel only advances the same state more quickly.
"""

from jaxssp._fused._binding import cpu_lanes, is_faster, kernel_for, obstacle, takes_whole_runs
from jaxssp._fused._build import BuildError
from jaxssp._fused._kernel import Kernel, only_looks_up

__all__ = [
    "BuildError",
    "Kernel",
    "cpu_lanes",
    "is_faster",
    "kernel_for",
    "obstacle",
    "only_looks_up",
    "takes_whole_runs",
]
