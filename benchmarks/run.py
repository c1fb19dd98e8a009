"""Times dre-jax and its PyTorch peer on the default device, and prints two tables.

    python -m venv peers && peers/bin/pip install torch torchvision captum
    python benchmarks/run.py --peer-python=peers/bin/python

Each measurement runs in its own process. The peer runs in both memory layouts, of which the
faster is reported, and with the same allocator settings as `dre`.
"""

import argparse
import functools
import itertools
import math
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from cases import CASES
from PIL import Image
from runner import BenchmarkRunner
from tabulate import tabulate

TIMING_HEADER = [
    "Workload",
    "Ours (s)",
    "Peer (s)",
    "Speedup",
    "Compilation (s)",
    "Host GB, ours / peer",
]
THROUGHPUT_HEADER = [
    "Workload",
    "Reference (s)",
    "Ours / reference",
    "Peer / reference",
    "CPU utilization",
    "Time in matmuls",
]

format_table = functools.partial(tabulate, tablefmt="github", disable_numparse=True)


def write_frames(output_directory: Path, source_paths: list[Path]) -> None:
    """Writes 240 JPEGs of 1024 x 747 to `<site>/<class>/`, from `source_paths` or from noise."""
    rng = np.random.default_rng(0)
    for index in range(240):
        path = output_directory / f"site{index % 4}" / f"class{index // 4 % 5}" / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        if source_paths:
            pixels = np.asarray(Image.open(source_paths[index % len(source_paths)]).convert("RGB"))
            pixels = np.roll(pixels, index, 1)  # Identical images would form one split group.
        else:
            pixels = rng.integers(256, size=(150, 200, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((1024, 747)).save(path)


def format_timing_row(ours: dict, peer: dict) -> list[str]:
    return [
        f"{ours['seconds']:.3g}",
        f"{peer['seconds']:.3g}",
        f"{peer['seconds'] / ours['seconds']:.2f}x",
        f"{ours.get('compile_seconds', ours['warmup_seconds'] - ours['seconds']):.0f}",
        f"{ours['peak_gb']:.1f} / {peer['peak_gb']:.1f}",
    ]


def format_throughput_row(ours: dict, peer: dict, flop_ratio: float, flop_rate: float) -> list[str]:
    """Compares both times with that of the direct algorithm's FLOPs at `flop_rate`."""
    peer_reference_seconds = peer["flop_count"] / flop_rate
    reference_seconds = flop_ratio * peer_reference_seconds
    return [
        f"{reference_seconds:.3g}",
        f"{ours['seconds'] / reference_seconds:.2f}",
        f"{peer['seconds'] / peer_reference_seconds:.2f}",
        f"{ours['cpu_utilization']:.0%}",
        f"{ours['matmul_fraction']:.0%}",
    ]


def print_report(results: dict[str, tuple[dict, dict]]) -> None:
    timing_rows = [[title, *format_timing_row(*pair)] for title, pair in results.items()]
    print(format_table(timing_rows, TIMING_HEADER), end="\n\n")
    if profiled := {title: pair for title, pair in results.items() if CASES[title].flop_ratio}:
        flop_rate = max(ours["flop_rate"] for ours, _ in profiled.values())
        throughput_rows = [
            [title, *format_throughput_row(*pair, CASES[title].flop_ratio, flop_rate)]
            for title, pair in profiled.items()
        ]
        print(format_table(throughput_rows, THROUGHPUT_HEADER), end="\n\n")
        print(f"A large matrix product ran at {flop_rate / 1e9:.0f} GFLOP/s.")
    for ours, _ in results.values():
        if "note" in ours:
            print(ours["note"])


def run_benchmarks(flags: argparse.Namespace, scratch_directory: Path) -> None:
    source_paths = sorted(flags.frames.rglob("*.jpg")) if flags.frames else []
    write_frames(scratch_directory / "frames", source_paths)
    runner = BenchmarkRunner(
        flags.peer_python, flags.repeats, 60 * flags.minutes, scratch_directory
    )
    titles = [title for title in CASES if re.search(flags.only, title)]
    results = {}
    for concurrent_titles in itertools.batched(titles, flags.together):
        pairs = runner.compare_cases([CASES[title] for title in concurrent_titles])
        for title, pair in zip(concurrent_titles, pairs, strict=True):
            if all(pair):
                results[title] = pair
                print(title, *format_timing_row(*pair), sep="  ", file=sys.stderr, flush=True)
    print_report(results)
    if missing_titles := [title for title in titles if title not in results]:
        sys.exit(f"Failed or timed out: {'; '.join(missing_titles)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="interpreter with PyTorch and Captum")
    parser.add_argument("--only", default="", help="regular expression that selects rows by title")
    parser.add_argument("--frames", type=Path, help="directory of JPEGs to use instead of noise")
    parser.add_argument("--repeats", type=int, default=4, help="timed calls per workload")
    parser.add_argument("--minutes", type=float, default=math.inf, help="total timeout")
    parser.add_argument("--together", type=int, default=1, help="rows that compile concurrently")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch_directory:
        run_benchmarks(parser.parse_args(), Path(scratch_directory))
