"""The fused kernel: agents in C++, for the CPU and for CUDA.

The JAX code defines every algorithm. The kernel only advances the same state more quickly.
"""

from jaxssp._fused._binding import is_faster, kernel_for, obstacle, simulates_in_xla
from jaxssp._fused._build import BuildError
from jaxssp._fused._kernel import Kernel

__all__ = ["BuildError", "Kernel", "is_faster", "kernel_for", "obstacle", "simulates_in_xla"]
