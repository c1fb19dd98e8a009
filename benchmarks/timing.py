"""The worker process of a benchmark, which times one workload."""

import json
import resource
import sys
import time
from collections.abc import Callable, Mapping

READY_MESSAGE = "ready"
Workload = Callable[[], object]
"""May return a dict of measurements, whose `seconds` entry overrides the measured time."""


def time_call(workload: Workload) -> dict:
    start = time.perf_counter()
    result = workload()
    return {"seconds": time.perf_counter() - start, **(result if isinstance(result, dict) else {})}


def run_worker(
    builders: Mapping[str, Callable[..., Workload]],
    profile_fn: Callable[[Workload], dict],
    list_variants: Callable[[str, dict], list[dict]] = lambda name, settings: [{}],
) -> None:
    """Builds and times the workload named in `sys.argv`, and prints one line of JSON.

    Args:
        builders: Workload builders by name.
        profile_fn: Returns extra measurements. Called if the `profile` setting is true.
        list_variants: Returns alternative extra settings. The fastest variant is reported.
    """
    name, settings, repeats = sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3])
    should_profile = settings.pop("profile")
    workloads = [builders[name](**settings, **variant) for variant in list_variants(name, settings)]
    warmup_calls = [time_call(workload) for workload in workloads]
    print(READY_MESSAGE, flush=True)
    sys.stdin.readline()  # Blocks until the other workers are idle.
    trials = [
        (workload, warmup_call, time_call(workload))
        for workload, warmup_call in zip(workloads, warmup_calls, strict=True)
    ]
    workload, warmup_call, trial_call = min(trials, key=lambda trial: trial[2]["seconds"])
    calls = [trial_call, *(time_call(workload) for _ in range(repeats - 1))]
    scopes = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    measurement = {
        **calls[-1],
        "warmup_seconds": warmup_call["seconds"],
        "seconds": min(call["seconds"] for call in calls),  # Contention only adds time.
        "peak_gb": max(resource.getrusage(scope).ru_maxrss for scope in scopes) / 1e6,
    }
    print(json.dumps(measurement | (profile_fn(workload) if should_profile else {})))
