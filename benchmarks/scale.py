"""Measures the time and memory to read large inputs, and to reject oversized ones.

python benchmarks/scale.py SCRATCH_DIRECTORY [PATTERN]
"""

import io
import os
import re
import struct
import subprocess
import sys
import tarfile
import time
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

RNG = np.random.default_rng(0)
COLUMN_FLAGS = ["--config.data.target=y", "--config.data.domain_column=site"]


def write_table(
    directory: Path, count: int, config: str = "table", **columns: np.ndarray
) -> list[str]:
    import pyarrow.csv

    column_names = "ghiy" if config == "table" else "abcdefghiy"
    frame = pd.DataFrame({name: RNG.random(count).round(4) for name in column_names})
    frame = frame.assign(site=np.arange(count) * 4 // count, **columns)
    pyarrow.csv.write_csv(pyarrow.Table.from_pandas(frame), directory / "data.csv")
    return [f"--config={config}", f"--config.data.root={directory / 'data.csv'}", *COLUMN_FLAGS]


def write_grid(directory: Path, side_length: int, outlier_scale: int = 1) -> list[str]:
    lat, lon = np.indices((side_length, side_length)).reshape(2, -1) / 8
    lat[-1], lon[-1] = outlier_scale * lat[-1], outlier_scale * lon[-1]
    return write_table(directory, side_length * side_length, "grid", lon=lon, lat=lat)


def write_images(directory: Path, count: int) -> list[str]:
    for index in range(count):
        class_directory = directory / "images" / f"site{index % 4}" / f"class{index // 4 % 10}"
        class_directory.mkdir(parents=True, exist_ok=True)
        (class_directory / f"{index}.ppm").write_bytes(b"P6 32 32 255\n" + RNG.bytes(32 * 32 * 3))
    return [
        "--config=images",
        f"--config.data.root={directory / 'images'}",
        "--config.data.image_size=32",
    ]


def write_oversized_image(directory: Path) -> list[str]:
    buffer, header = io.BytesIO(), b"IHDR" + struct.pack(">IIBBBBB", 10**5, 10**5, 8, 2, 0, 0, 0)
    Image.new("RGB", (1, 1)).save(buffer, "png")
    content = buffer.getvalue()
    (directory / "cat").mkdir()
    (directory / "cat/oversized.png").write_bytes(
        content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    )
    return ["--config=images", f"--config.data.root={directory}"]


def write_oversized_archive(directory: Path) -> list[str]:
    member = tarfile.TarInfo("oversized")
    member.size = 10**12
    (directory / "oversized.tar").write_bytes(member.tobuf())
    return ["--config=pacs", f"--config.data.root={directory / 'oversized.tar'}"]


CASES = {
    "check, 25,000 images": lambda directory: ["check", *write_images(directory, 25_000)],
    "check, 250,000 images": lambda directory: ["check", *write_images(directory, 250_000)],
    "check, 1 million rows": lambda directory: ["check", *write_table(directory, 10**6)],
    "check, 10 million rows": lambda directory: ["check", *write_table(directory, 10**7)],
    "ten steps on a grid of a million cells": lambda directory: [
        *write_grid(directory, 1000),
        f"--workdir={directory / 'run'}",
    ],
    "reject an image of 10^10 pixels": lambda directory: [
        "check",
        *write_oversized_image(directory),
    ],
    "reject an archive of 1 TB": lambda directory: ["check", *write_oversized_archive(directory)],
    "reject a raster of 10^12 cells": lambda directory: [
        "check",
        *write_grid(directory, 100, 10**4),
    ],
    "reject 100,000 categories": lambda directory: [
        "check",
        *write_table(directory, 10**5, id=np.char.add("p", np.arange(10**5).astype(str))),
    ],
}


def measure_command(directory: Path, arguments: list[str], memory_limit_gb: int) -> str:
    """Runs `dre` under `memory_limit_gb` until it exits or logs its first steps."""
    command = [
        "prlimit",
        f"--data={memory_limit_gb << 30}",
        "timeout",
        "600",
        sys.executable,
        "-m",
        "dre_jax.main",
        *arguments,
    ]
    log_path, start = directory / "run/metrics.jsonl", time.perf_counter()
    environment = {**os.environ, "DRE_CACHE": str(directory / "cache")}
    process = subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    seconds = None
    while not (wait_result := os.wait4(process.pid, os.WNOHANG))[0]:
        if seconds is None and log_path.exists() and log_path.stat().st_size:
            seconds = time.perf_counter() - start
            process.terminate()
        time.sleep(0.05)
    seconds = seconds or time.perf_counter() - start
    exit_status = os.waitstatus_to_exitcode(wait_result[1])
    return f"{seconds:.1f} s, {wait_result[2].ru_maxrss / 1e6:.2f} GB, status {exit_status}"


if __name__ == "__main__":
    # A subprocess generates the inputs, so that the measured process does not inherit their memory.
    if len(sys.argv) > 3:
        print(*CASES[sys.argv[2]](Path(sys.argv[1])), sep="\n")
        sys.exit()
    for index, title in enumerate(CASES):
        if re.search(sys.argv[2] if len(sys.argv) > 2 else "", title):
            directory = Path(sys.argv[1]).absolute() / str(index)
            directory.mkdir(parents=True)
            arguments = subprocess.check_output(
                [sys.executable, __file__, directory, title, "generate"], text=True
            )
            memory_limit_gb = 2 if "reject" in title else 16
            print(
                f"{title}: {measure_command(directory, arguments.splitlines(), memory_limit_gb)}",
                flush=True,
            )
