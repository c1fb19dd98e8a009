"""Joining the processes of a multi-host job."""

import os
import signal

import jax

from dre_jax.core.errors import UserError


def join_hosts(coordinator: str | None, num_processes: int | None, process_id: int | None) -> None:
    """Connects to `coordinator` or, without one, to the TPU pod or Slurm job that JAX detects."""
    if coordinator is None:
        jax.distributed.initialize()
    elif num_processes is None or process_id is None:
        raise UserError("--coordinator requires --num-processes and --process-id.")
    else:
        jax.distributed.initialize(
            coordinator,
            num_processes,
            process_id,
            # JAX's default listens on all interfaces, even for a coordinator on loopback.
            coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator),
            cluster_detection_method="deactivate",
        )
    # XLA installs a handler that only sets a flag, which would drop a signal outside the loops.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
