"""The effects of a resumable loop: its log, its checkpoints, and its response to SIGTERM."""

import contextlib
import json
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from etils import epath

from dre_jax.core.errors import TrainingInterrupted, UserError, format_choices
from dre_jax.core.types import PyTree
from dre_jax.runtime import files, sharding, signals
from dre_jax.runtime.checkpoints import CHECKPOINT_DIRECTORY, CheckpointStore, has_checkpoint
from dre_jax.runtime.metric_logger import LOG_FILE, LogRecord, MetricLogger

IDENTITY_FILE = "loop.json"


class LoopContext:
    """The context of a loop without a workdir: it logs to memory and saves nothing."""

    def __init__(self) -> None:
        self.history: list[LogRecord] = []

    def log(self, record: LogRecord) -> None:
        self.history.append(record)

    def restore(self, trees: Mapping[str, PyTree]) -> Mapping[str, PyTree]:
        """Returns the latest saved values of `trees`, or `trees` if there is no checkpoint."""
        return trees

    def save(self, step: int, trees: Mapping[str, PyTree]) -> None:
        """Saves `trees`, which the caller may donate as soon as this returns."""

    def should_stop(self) -> bool:
        """Returns whether any host has received SIGTERM."""
        return False


class _PersistentLoopContext(LoopContext):
    def __init__(
        self, logger: MetricLogger, store: CheckpointStore, sigterm: threading.Event
    ) -> None:
        self._logger, self._store, self._sigterm = logger, store, sigterm
        self.history = logger.history

    def log(self, record: LogRecord) -> None:
        self._logger.log(record)

    def restore(self, trees: Mapping[str, PyTree]) -> Mapping[str, PyTree]:
        return self._store.restore(trees)

    def save(self, step: int, trees: Mapping[str, PyTree]) -> None:
        self._logger.flush()
        self._store.save(step, trees)

    def should_stop(self) -> bool:
        return sharding.reduce_any_host(self._sigterm.is_set())


def _check_identity(workdir: epath.Path, identity: Mapping[str, Any]) -> None:
    """Records `identity` for a new loop, or compares it with that of the checkpointed loop."""
    path, content = workdir / IDENTITY_FILE, files.encode_json(identity)
    stored = files.read_json(path) if path.exists() else {}
    is_resuming = has_checkpoint(workdir)
    if not stored and not (workdir / "config.json").exists():
        for name in (LOG_FILE, CHECKPOINT_DIRECTORY):
            if (workdir / name).exists():
                raise UserError(f"{workdir / name} was not written by dre-jax. Use a new workdir.")
    sharding.sync_hosts("read_identity")
    if not is_resuming:
        files.write_bytes(path, content)
        return
    # Only keys on both sides are compared, so that a later version can record more.
    current = json.loads(content)
    differences = [
        f"{key} was {value!r}, now {current[key]!r}"
        for key, value in stored.items()
        if current.get(key, value) != value
    ]
    if differences:
        raise UserError(
            f"{workdir} holds another run: {format_choices(differences)}. Use a new workdir."
        )


@contextlib.contextmanager
def open_loop_context(
    workdir: epath.PathLike | None, identity: Mapping[str, Any]
) -> Iterator[LoopContext]:
    """Opens `checkpoints/`, `metrics.jsonl` and `tensorboard/` in `workdir`.

    Raises:
        UserError: If `workdir` has a checkpoint with another `identity`.
        TrainingInterrupted: On exit, if SIGTERM arrived after the loop last polled for it.
    """
    if workdir is None:
        yield LoopContext()
        return
    workdir = epath.Path(workdir)
    workdir = workdir.resolve() if files.is_local(workdir) else workdir
    workdir.mkdir(parents=True, exist_ok=True)
    _check_identity(workdir, identity)
    sigterm = threading.Event()
    with (
        signals.handle_sigterm(sigterm.set),
        contextlib.closing(CheckpointStore(workdir)) as store,
        contextlib.closing(MetricLogger(workdir, store.latest_step)) as logger,
    ):
        context = _PersistentLoopContext(logger, store, sigterm)
        yield context
    if context.should_stop():
        raise TrainingInterrupted("Stopped and saved after the last step.")
