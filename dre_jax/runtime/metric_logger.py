"""The log of a loop: `metrics.jsonl` and TensorBoard events."""

import json
from collections.abc import Iterable
from typing import Any

from etils import epath

from dre_jax.core.errors import report_corrupt_file
from dre_jax.runtime import files, sharding

LOG_FILE = "metrics.jsonl"

LogRecord = dict[str, Any]
"""A `step` and the scalars that were measured at it."""


def read_history(path: epath.Path) -> list[LogRecord]:
    """Returns the complete records of a log; a kill may have truncated the last one."""
    if not path.exists():
        return []
    with report_corrupt_file(path, ValueError):
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


def encode_history(history: Iterable[LogRecord]) -> bytes:
    """Returns records as JSON Lines."""
    return "".join(json.dumps(record) + "\n" for record in history).encode()


class MetricLogger:
    """Appends records to the files of a directory, after those up to `resumed_step`."""

    def __init__(self, directory: epath.Path, resumed_step: int | None) -> None:
        import tensorboardX  # Slow to import, and needed only with a directory.

        self._path = directory / LOG_FILE
        self.history: list[LogRecord] = []
        if resumed_step is not None:  # Later records describe steps that will run again.
            self.history = [r for r in read_history(self._path) if r["step"] <= resumed_step]
        sharding.sync_hosts("read_history")
        files.write_bytes(self._path, encode_history(self.history))
        self._writer = tensorboardX.SummaryWriter(
            str(directory / "tensorboard"),
            purge_step=0 if resumed_step is None else resumed_step + 1,
            write_to_disk=sharding.is_primary_process(),
        )

    def log(self, record: LogRecord) -> None:
        self.history.append(record)
        if not sharding.is_primary_process():
            return
        if files.is_local(self._path):
            with files.name_file_in_errors(self._path), self._path.open("ab") as file:
                file.write(encode_history([record]))
        for name, value in record.items():
            if name != "step" and isinstance(value, int | float):
                self._writer.add_scalar(name, value, record["step"])

    def flush(self) -> None:
        """Rewrites the log if it is in a bucket, which cannot append."""
        if not files.is_local(self._path):
            files.write_bytes(self._path, encode_history(self.history))

    def close(self) -> None:
        self._writer.close()
