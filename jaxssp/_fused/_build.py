"""Compiling the kernel at first use, and keeping it on disk."""

import contextlib
import ctypes
import dataclasses
import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import jax
import jaxlib

from jaxssp._core import _cache
from jaxssp._core._archive import replacing

SOURCE = Path(__file__).with_name("kernel")

# Nothing here may reorder or contract arithmetic: that would undo the compensated sums.
_CPU_FLAGS = (
    "-O2 -ftree-vectorize -ffp-contract=off -fno-math-errno -fno-exceptions -fPIC "
    "-fvisibility=hidden -fno-tree-ter"  # With the last, GCC keeps interleaved chains interleaved.
)
_CUDA_FLAGS = "-x cu -O3 --fmad=false -Xcompiler=-fPIC,-fvisibility=hidden"
_INSTALL = {
    "cpu": "install a C++17 compiler (g++ or clang++), or name one in CXX",
    "cuda": "install g++ and NVIDIA's compiler (pip install 'jax[cuda13]'), or name it in CUDACXX",
}


class BuildError(RuntimeError):
    """The kernel cannot be compiled here, or fails its trial. The message says what to do."""


@dataclasses.dataclass(frozen=True)
class Variant:
    """All that is fixed when the kernel is compiled."""

    source: str  # The file in `kernel/` with the handlers, without its ending.
    agent: str  # Likewise the agent's header.
    sizes: tuple[tuple[str, int], ...]  # By the names of their macros.
    float64: bool = False
    architecture: str | None = None  # A GPU's, such as "sm_90"; None for this host's CPU.

    @property
    def platform(self) -> str:
        return "cpu" if self.architecture is None else "cuda"


def command(variant: Variant) -> list[str]:
    """The compiler and its options, without the files."""
    if variant.architecture is None:
        is_arm = platform.machine().lower() in ("arm64", "aarch64")
        native = "-mcpu=native" if is_arm else "-march=native"
        words = [*shlex.split(os.environ.get("CXX") or _first_found("c++", "g++", "clang++"))]
        words += [native, *_CPU_FLAGS.split()]
    else:
        nvidia = importlib.util.find_spec("nvidia")
        folders = nvidia.submodule_search_locations or [] if nvidia else []
        from_pip = [str(path) for folder in folders for path in Path(folder).glob("cu*/bin/nvcc")]
        words = [*shlex.split(os.environ.get("CUDACXX") or _first_found(*from_pip, "nvcc"))]
        if words[0] in from_pip:
            words.append(f"-L{Path(words[0]).parents[1] / 'lib'}")
        words += [f"-arch={variant.architecture}", *_CUDA_FLAGS.split()]
    macros = {"AGENT": variant.agent, "FLOAT64": int(variant.float64), **dict(variant.sizes)}
    return [*words, "-std=c++17", *(f"-DJAXSSP_{name}={value}" for name, value in macros.items())]


def compiler_version(variant: Variant) -> str:
    """The line in which the compiler names its version."""
    said = _run(*command(variant), "--version").splitlines() or [""]
    return next((line for line in said if "release" in line), said[0])


def _first_found(*programs: str) -> str:
    return shlex.quote(next(filter(shutil.which, programs), programs[-1]))


def load(variant: Variant) -> tuple[str, ctypes.CDLL]:
    """A name for the kernel, and its library: from the cache, or else compiled now."""
    try:
        words = command(variant)
        name = f"jaxssp-{_identity(variant, words)}"
        return name, _cached(name) or _compiled(name, [*words, SOURCE / f"{variant.source}.cc"])
    except (OSError, subprocess.CalledProcessError) as error:
        said = (getattr(error, "stderr", None) or str(error)).strip().splitlines() or [""]
        cause = next((line for line in said if "error" in line.lower()), said[-1])
        raise BuildError(
            f"the fused engine cannot be compiled ({cause}): {_INSTALL[variant.platform]}"
        ) from error


def _run(*words: str | Path) -> str:
    done = subprocess.run(
        words, input="", capture_output=True, text=True, errors="replace", check=True
    )
    return done.stdout


def _identity(variant: Variant, words: list[str]) -> str:
    """A hash of all that the machine code depends on, since a cluster's nodes share a cache."""
    # The predefined macros name the compiler's version, and every feature of this CPU.
    probe = ["-dM", "-E", "-x", "c++", "-"] if variant.platform == "cpu" else ["--version"]
    compiler = sorted(_run(*words, *probe).splitlines())
    source = [path.read_bytes() for path in sorted(SOURCE.iterdir())]
    system = platform.machine(), os.confstr("CS_GNU_LIBC_VERSION") if _HAS_GLIBC else None
    return _digest(repr((words, compiler, source, system, jaxlib.__version__)).encode())


_HAS_GLIBC = "CS_GNU_LIBC_VERSION" in getattr(os, "confstr_names", {})


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def _path(name: str, content: bytes) -> Path:
    """The cache file for a library. Its name holds a checksum, as a damaged one can crash."""
    return _cache.folder() / "kernels" / f"{name}-{_digest(content)}.so"


def _cached(name: str) -> ctypes.CDLL | None:
    with contextlib.suppress(OSError):
        for path in (_cache.folder() / "kernels").glob(f"{name}-*.so"):
            if path == _path(name, path.read_bytes()):
                return ctypes.CDLL(str(path))
    return None


def _compiled(name: str, words: list[str | Path]) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch) / "kernel.so"
        _run(*words, "-isystem", jax.ffi.include_dir(), "-shared", "-o", built)
        content = built.read_bytes()
        # A cache that cannot be written costs only time.
        with contextlib.suppress(OSError), replacing(_path(name, content)) as file:
            file.write(content)
        return _cached(name) or ctypes.CDLL(str(built))
