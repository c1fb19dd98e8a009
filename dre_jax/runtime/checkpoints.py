"""The latest checkpoint of a loop, stored with Orbax."""

from collections.abc import Mapping

import jax
from etils import epath

from dre_jax.core.errors import report_corrupt_file
from dre_jax.core.types import PyTree
from dre_jax.runtime import sharding

CHECKPOINT_DIRECTORY = "checkpoints"


def has_checkpoint(workdir: epath.Path) -> bool:
    """Returns whether a loop has completed a checkpoint in `workdir`."""
    return any(path.name.isdigit() for path in (workdir / CHECKPOINT_DIRECTORY).glob("*"))


class CheckpointStore:
    """Saves named pytrees asynchronously, and keeps only the latest step."""

    def __init__(self, workdir: epath.Path) -> None:
        from orbax.checkpoint import v1 as ocp  # Slow to import, and needed only with a workdir.

        self._directory = workdir / CHECKPOINT_DIRECTORY
        self._checkpointer = ocp.training.Checkpointer(
            self._directory,
            preservation_policy=ocp.training.preservation_policies.LatestN(1),
            cleanup_tmp_directories=True,
        )

    @property
    def latest_step(self) -> int | None:
        latest = self._checkpointer.latest
        return None if latest is None else latest.step

    def restore(self, trees: Mapping[str, PyTree]) -> Mapping[str, PyTree]:
        """Returns the latest saved values of `trees`, or `trees` if there is no checkpoint."""
        step = self.latest_step
        if step is None:
            return trees
        replicated = sharding.get_replicated_sharding()
        abstract_trees = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=replicated), trees
        )
        # Orbax raises a plain `Exception` for some unreadable arrays.
        with report_corrupt_file(self._directory / str(step), Exception):
            return self._checkpointer.load_checkpointables(step, dict(abstract_trees))

    def save(self, step: int, trees: Mapping[str, PyTree]) -> None:
        """Starts saving `trees`, which the caller may donate as soon as this returns."""
        self._checkpointer.wait()
        if self.latest_step != step:  # A resumed loop passes through its starting step.
            self._checkpointer.save_checkpointables_async(step, dict(trees), force=True)

    def close(self) -> None:
        """Waits for the pending save."""
        self._checkpointer.wait()
        self._checkpointer.close()
