"""Process-wide settings for speed. The command line applies them; an import does not."""

import ctypes
import mmap
import os
import platform
from pathlib import Path

import jax

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_MADV_HUGEPAGE = 14


def get_cache_directory() -> Path:
    """Returns the directory of downloads and caches: `$DRE_CACHE`, or `~/.cache/dre_jax`."""
    return Path(os.environ.get("DRE_CACHE", "~/.cache/dre_jax")).expanduser()


def count_cpus() -> int:
    """Returns the number of CPUs that this process may use, which a scheduler can restrict."""
    # Python 3.12, which accelerator images ship, has no `process_cpu_count`.
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1


def speed_up() -> None:
    """Enables the persistent compilation cache, and keeps freed memory between steps.

    By default glibc returns a step's large buffers to the system, and the next step pays a page
    fault for every 4 KB of them. Larger pages also save a sixth of a step on a CPU, in
    translating addresses. Call this before the first use of JAX.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(get_cache_directory() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        # Other threads' arenas are capped at 64 MB, and map anything larger afresh each time.
        libc.mallopt(_M_ARENA_MAX, 1)
        if _is_address_space_unlimited():
            _request_huge_pages(libc)


def _is_address_space_unlimited() -> bool:
    """Returns whether untouched virtual memory counts against no resource limit."""
    import resource  # Windows has none.

    limits = {resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)}
    policy = Path("/proc/sys/vm/overcommit_memory")
    return limits == {resource.RLIM_INFINITY} and policy.exists() and int(policy.read_text()) != 2


def _request_huge_pages(libc: ctypes.CDLL) -> None:
    """Grows the heap by half of the machine's memory, untouched, and marks that for 2 MB pages."""
    size = os.sysconf("SC_PHYS_PAGES") // 2 * mmap.PAGESIZE
    libc.malloc.restype = ctypes.c_void_p
    if start := libc.malloc(ctypes.c_size_t(size)):
        page = ctypes.c_void_p(start - start % mmap.PAGESIZE)
        libc.madvise(page, ctypes.c_size_t(size), _MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))
