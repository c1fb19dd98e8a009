"""Data parallelism: batches are split over all devices of all hosts, and the rest is replicated."""

import functools
import math

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from dre_jax.core.errors import UserError
from dre_jax.core.types import PyTree

BATCH_AXIS = "batch"


@functools.cache
def _get_mesh() -> Mesh:
    # Devices are sorted by host, so that each host holds one contiguous slice of a batch.
    devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
    # An automatic axis lets DRE take a partner from another device with plain indexing.
    return Mesh(np.array(devices), (BATCH_AXIS,), axis_types=(AxisType.Auto,))


def get_replicated_sharding() -> NamedSharding:
    return NamedSharding(_get_mesh(), PartitionSpec())


def is_primary_process() -> bool:
    """Returns whether this is the process that writes files and prints."""
    return jax.process_index() == 0


def get_host_slice(size: int) -> slice:
    """Returns the rows of a global batch that this host reads."""
    rows_per_host = size // jax.process_count()
    return slice(jax.process_index() * rows_per_host, (jax.process_index() + 1) * rows_per_host)


def round_up_to_devices(size: int) -> int:
    """Rounds a batch size up to a multiple of the device count."""
    return -(-size // jax.device_count()) * jax.device_count()


def check_batch_divisible(batch_per_domain: int, num_domains: int, micro_batches: int) -> None:
    """Raises a `UserError` unless each micro-batch splits evenly over the devices."""
    device_count = jax.device_count()
    divisor = micro_batches * device_count // math.gcd(device_count, num_domains)
    if batch_per_domain % divisor:
        lower = batch_per_domain // divisor * divisor
        nearest = f"{lower} or {lower + divisor}" if lower else divisor
        raise UserError(
            f"{batch_per_domain=} must be divisible by {divisor} ({device_count=}, "
            f"{num_domains=}, {micro_batches=}). Use {nearest}."
        )


def shard_batch(host_rows: PyTree, axis: int = 0) -> PyTree:
    """Joins each host's rows of a batch into global arrays that are sharded along `axis`."""
    spec = PartitionSpec(*[None] * axis, BATCH_AXIS)
    return jax.make_array_from_process_local_data(NamedSharding(_get_mesh(), spec), host_rows)


def replicate(tree: PyTree) -> PyTree:
    """Replicates on all devices a tree that every host holds. The result may alias it."""

    def replicate_leaf(leaf: jax.Array) -> jax.Array:
        if jax.process_count() == 1:
            return jax.device_put(leaf, get_replicated_sharding())
        if isinstance(leaf, jax.Array) and not leaf.is_fully_addressable:
            return leaf
        return jax.make_array_from_process_local_data(get_replicated_sharding(), np.asarray(leaf))

    return jax.tree.map(replicate_leaf, tree)


def gather(tree: PyTree) -> PyTree:
    """Returns global arrays as NumPy arrays, on every host."""
    if jax.process_count() == 1:
        return jax.device_get(tree)
    return multihost_utils.process_allgather(tree, tiled=True)


def reduce_any_host[Flags: (bool, np.ndarray)](flags: Flags) -> Flags:
    """Returns whether each flag is set on any host. This is a collective operation."""
    return flags if jax.process_count() == 1 else multihost_utils.process_allgather(flags).any(0)


def sync_hosts(name: str) -> None:
    """Blocks until every host has reached the barrier `name`."""
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)
