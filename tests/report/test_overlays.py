import numpy as np

from dre_jax.report.overlays import overlay, to_rgb

IMAGE = np.full((8, 8, 3), 128, np.uint8)


def test_negative_attribution_is_blue_and_positive_is_yellow():
    values = np.zeros((8, 8))
    values[:2, :2], values[-2:, -2:] = -1, 1
    pixels = overlay(IMAGE, values).astype(int)
    (negative_red, _, negative_blue), (red, _, blue) = pixels[0, 0], pixels[-1, -1]
    assert negative_blue > negative_red + 100 and red > blue + 100
    np.testing.assert_array_equal(pixels[2:], overlay(IMAGE, np.maximum(values, 0))[2:])


def test_constant_map_is_drawn_as_zero():
    np.testing.assert_array_equal(
        overlay(IMAGE, -np.ones((2, 2))), overlay(IMAGE, np.zeros((2, 2)))
    )


def test_normalized_image_is_rescaled_and_not_clipped():
    image = np.linspace(0, 1, 64).reshape(8, 8, 1)
    np.testing.assert_allclose(to_rgb(4 * image - 2).astype(int), to_rgb(image), atol=1)
