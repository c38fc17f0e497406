"""The fused kernel: a linear agent's whole run as one C++ function, for the CPU and for CUDA.

The JAX code defines every algorithm. The kernel only advances the same state more quickly.
"""

from jaxssp._fused._binding import Kernel, is_faster, kernel_for, obstacle
from jaxssp._fused._build import BuildError

__all__ = ["BuildError", "Kernel", "is_faster", "kernel_for", "obstacle"]
