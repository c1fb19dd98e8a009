"""Weighted logistic regression with quadratic penalties, for a whole path of L2 weights at once."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dre_jax.data.dataset import Dataset
from dre_jax.data.units import find_units

L2_WEIGHTS = (1e-4, 1e-3, 1e-2, 3e-2, 1e-1, 3e-1, 1.0, 3.0, 10.0)
"""The default path, for features whose mean variance is 1."""

_ITERATIONS = 200
# The bias is the weight of a large constant feature, on which the L2 term is negligible.
_BIAS_FEATURE = 100


class LinearHead(NamedTuple):
    """The parameters of a dense layer, or of several along a leading axis."""

    kernel: np.ndarray
    bias: np.ndarray

    def apply(self, features: np.ndarray) -> np.ndarray:
        return features @ self.kernel + self.bias[..., None, :]

    def select(self, index: int) -> "LinearHead":
        return LinearHead(self.kernel[index], self.bias[index])

    def rescale(self, factor: float) -> "LinearHead":
        return LinearHead(factor * self.kernel, factor * self.bias)


def assign_folds(data: Dataset, count: int, seed: int) -> np.ndarray:
    """Returns each example's fold. A group or a set of duplicates stays in one fold."""
    units = find_units(data)
    return (np.random.default_rng(seed).permutation(units.max() + 1) % count)[units]


def balance_weights(strata: np.ndarray) -> np.ndarray:
    """Returns example weights that sum to 1, with an equal total in each stratum."""
    _, indices, counts = np.unique(strata, return_inverse=True, return_counts=True)
    return (1 / (len(counts) * counts[indices])).astype(np.float32)


@jax.jit
def _minimize(
    features: Array,
    targets: Array,
    weights: Array,
    offsets: Array,
    penalty: Array,
    curvatures: Array,
    l2: Array,
) -> Array:
    """Returns the kernels `[D, L, K]`, by Nesterov's method with adaptive restarts.

    Args:
        curvatures: A diagonal upper bound on the Hessian without its L2 term, which gives a safe
            step for each feature without a line search.
    """
    step_sizes = 1 / (curvatures[:, None] + l2)[..., None]

    def update(_: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        kernel, velocity, age = carry
        lookahead = kernel + age / (age + 3) * velocity
        logits = jnp.tensordot(features, lookahead, 1) + offsets[:, None]
        residuals = (jax.nn.softmax(logits) - targets[:, None]) * weights[..., None]
        gradient = jnp.tensordot(features, residuals, (0, 0))
        gradient += jnp.tensordot(penalty, lookahead, 1) + l2[:, None] * lookahead
        velocity = lookahead - step_sizes * gradient - kernel
        is_ascending = jnp.sum(gradient * velocity, (0, 2))[:, None] > 0
        return kernel + velocity, velocity, jnp.where(is_ascending, 0, age + 1)

    zeros = jnp.zeros((features.shape[1], len(l2), targets.shape[1]))
    kernel, _, _ = jax.lax.fori_loop(
        0, _ITERATIONS, update, (zeros, zeros, jnp.zeros((len(l2), 1)))
    )
    return kernel


def fit_linear_heads(
    features: np.ndarray,
    labels: np.ndarray,
    num_classes: int,
    weights: np.ndarray,
    *,
    offsets: np.ndarray | None = None,
    differences: np.ndarray | None = None,
    consistency: float = 0.0,
    l2_weights: tuple[float, ...] = L2_WEIGHTS,
) -> LinearHead:
    """Returns one head for each L2 weight, along a leading axis. Each minimizes

        sum_i weights_i CE(z_i W + b + offsets_i, labels_i)
            + consistency / 2 * mean_j |differences_j W|^2 + l2 / 2 * |W|^2

    for features `z` that are centered and scaled to a mean variance of 1.

    Args:
        weights: Example weights `[N]` that sum to 1, or `[L, N]` with one row per L2 weight.
        offsets: `[N, K]`, added to the logits in the loss only.
        differences: `[M, D]`, changes of the features that should not change the logits.
    """
    weights = np.atleast_2d(weights).astype(np.float64)
    mean = weights.mean(0) @ features
    scale = np.sqrt(weights.mean(0) @ np.mean((features - mean) ** 2, -1)) or 1
    scaled = np.pad((features - mean) / scale, ((0, 0), (0, 1)), constant_values=_BIAS_FEATURE)
    penalty = np.zeros((scaled.shape[1],) * 2)
    if differences is not None and consistency:
        differences = differences.astype(np.float64)
        penalty[:-1, :-1] = (
            consistency * differences.T @ differences / (len(differences) * scale**2)
        )
    targets = np.eye(num_classes, dtype=np.float32)[labels]
    offsets = np.zeros_like(targets) if offsets is None else offsets
    # The Hessian of the cross-entropy is at most half the weighted second moment of the features
    # (Böhning, 1992). Its smallest eigenvalues are below the rounding error of float32.
    curvatures, basis = np.linalg.eigh(0.5 * (scaled.T * weights.max(0)) @ scaled + penalty)
    problem = (scaled @ basis, targets, weights.T, offsets, basis.T @ penalty @ basis, curvatures)
    with jax.default_matmul_precision("highest"):
        kernels = _minimize(*(np.asarray(array, np.float32) for array in (*problem, l2_weights)))
    kernels = basis @ np.moveaxis(np.asarray(kernels), 1, 0)
    kernel = kernels[:, :-1] / scale
    bias = _BIAS_FEATURE * kernels[:, -1] - mean @ kernel
    return LinearHead(kernel.astype(np.float32), bias.astype(np.float32))
