import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import inputs

from dre_jax.augmentation import color


@pytest.mark.parametrize("name", inputs.COLOURS)
def test_color_adjustments_match_torchvision(name):
    adjusted = getattr(color, f"adjust_{name}")(
        jnp.unstack(inputs.pattern(12, 14), axis=-1), jnp.full(2, inputs.COLOURS[name])
    )
    np.testing.assert_allclose(np.stack(adjusted, -1), inputs.stored()[name], atol=1e-5)


@pytest.mark.parametrize("channels", [1, 3])
def test_random_convolution_changes_fraction_of_images_and_preserves_edges(channels):
    x = np.full((400, 6, 10, channels), 0.4, np.float32)
    x[:, :, 5:] = 0.6
    styled = np.asarray(jax.jit(color.apply_random_convolution)(jax.random.key(0), x, 0.25))
    changed = styled[(styled != x).any((1, 2, 3))]
    assert 70 < len(changed) < 130 and 0 <= styled.min() <= styled.max() <= 1
    # The edge blurs by a pixel each way. Flat areas stay flat, up to the image's border.
    assert np.ptp(changed[:, :, :4], (1, 2)).max() < 1e-6 > np.ptp(changed[:, :, 6:], (1, 2)).max()
    assert (changed[:, 0, 0] > changed[:, 0, -1]).any()  # Contrast can be inverted.
