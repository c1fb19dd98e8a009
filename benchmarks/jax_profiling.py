"""Profiles a JAX workload: CPU utilization, and time in matrix products."""

import os
import tempfile
import time
from pathlib import Path

import jax
from timing import Workload, time_call

# Prefixes of XLA's matrix product and convolution operations. `ynn` ones also include some sums.
MATMUL_PREFIXES = ("ynn", "dot", "convolution", "cudnn", "cublas", "gemm")
CONTROL_FLOW_PREFIXES = ("end", "while", "call")


def measure_peak_flop_rate() -> float:
    """Returns the FLOP/s of the fastest of eight large matrix products."""
    size = 2048 if jax.default_backend() == "cpu" else 16384
    matrix = jax.numpy.ones((size, size))
    calls = [time_call(lambda: (matrix @ matrix).block_until_ready()) for _ in range(8)]
    return 2 * size**3 / min(call["seconds"] for call in calls)


def profile_workload(workload: Workload) -> dict:
    """Returns the CPU utilization, the fraction of operation time in matmuls, and peak FLOP/s."""
    start = time.process_time()
    seconds = time_call(workload)["seconds"]
    cpu_utilization = (time.process_time() - start) / (seconds * len(os.sched_getaffinity(0)))
    with tempfile.TemporaryDirectory() as trace_directory:
        with jax.profiler.trace(trace_directory):
            workload()
        trace_path = next(Path(trace_directory).rglob("*.xplane.pb"))
        trace = jax.profiler.ProfileData.from_file(str(trace_path))
    operations = [
        (dict(event.stats)["hlo_op"], event.duration_ns)
        for plane in trace.planes
        for line in plane.lines
        for event in line.events
        if "hlo_op" in dict(event.stats) and not event.name.startswith(CONTROL_FLOW_PREFIXES)
    ]
    matmul_ns = sum(duration for name, duration in operations if name.startswith(MATMUL_PREFIXES))
    total_ns = sum(duration for _, duration in operations)
    return {
        "cpu_utilization": cpu_utilization,
        "matmul_fraction": matmul_ns / max(total_ns, 1),
        "flop_rate": measure_peak_flop_rate(),
    }
