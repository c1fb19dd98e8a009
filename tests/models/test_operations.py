import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dre_jax.models.ops import convolution, depthwise, pooling


def compute_derivatives(function, *arguments):
    """Returns the value, the gradients, and the gradients of the input gradient's norm."""

    def loss_fn(*arguments):
        return jnp.sum(jnp.sin(function(*arguments)))

    argnums = tuple(range(len(arguments)))
    second_order_fn = jax.grad(lambda *a: jnp.sum(jax.grad(loss_fn)(*a) ** 2), argnums)
    return jax.jit(
        lambda *a: (function(*a), *jax.grad(loss_fn, argnums)(*a), *second_order_fn(*a))
    )(*arguments)


@pytest.mark.parametrize(
    ("size", "stride", "channels", "features", "shape"),
    [
        (1, 1, 4, 5, (5, 6)),
        (1, 2, 4, 5, (5, 6)),
        (3, 1, 5, 2, (5, 6)),
        (3, 1, 4, 5, (5, 6)),
        (3, 2, 4, 5, (7, 8)),
        (7, 2, 3, 4, (9, 12)),
        (5, 3, 2, 3, (10, 8)),
        (3, 1, 64, 33, (7, 9)),
    ],
)
def test_cpu_convolution_matches_native_to_second_order(
    float64, size, stride, channels, features, shape
):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, *shape, channels))
    kernel = rng.normal(size=(size, size, channels, features)) / channels
    assert convolution._should_use_winograd(x, kernel, stride) == (channels == 64)
    actual_values = compute_derivatives(lambda x, k: convolution.convolve(x, k, stride), x, kernel)
    expected_values = compute_derivatives(
        lambda x, k: convolution.convolve_native(x, k, stride), x, kernel
    )
    for actual, expected in zip(actual_values, expected_values, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("shape", [(6, 8), (7, 5)])
def test_cpu_max_pool_matches_native_with_ties(shape):
    x = np.random.default_rng(0).integers(3, size=(2, *shape, 3)).astype(np.float32)
    for actual, expected in zip(
        compute_derivatives(pooling.max_pool, x),
        compute_derivatives(pooling.max_pool_native, x),
        strict=True,
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(("size", "shape"), [(3, (4, 5)), (5, (3, 2))])
def test_cpu_depthwise_convolution_matches_native_to_second_order(float64, size, shape):
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(2, *shape, 3)), rng.normal(size=(size, size, 1, 3))
    for actual, expected in zip(
        compute_derivatives(depthwise.convolve_depthwise, x, kernel),
        compute_derivatives(depthwise.convolve_depthwise_native, x, kernel),
        strict=True,
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-8)
