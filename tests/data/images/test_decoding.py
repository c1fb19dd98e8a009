import io

import cv2
import numpy as np
import pillow_heif
import pytest
from helpers import make_image
from PIL import ExifTags, Image

from dre_jax.data.images.decoding import decode_image

RGB_IMAGE = make_image(0, (48, 32))
GRAY_IMAGE = RGB_IMAGE.convert("L")


def encode_image(image, image_format="png", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def encode_rotated(image_format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return encode_image(RGB_IMAGE.transpose(Image.Transpose.ROTATE_90), image_format, exif=exif)


def encode_scaled_gray(white_level, dtype, image_format):
    pixels = (np.asarray(GRAY_IMAGE) / 255 * white_level).astype(dtype)
    return encode_image(Image.fromarray(pixels), image_format)


def encode_16_bit_rgb(white_level, suffix):
    pixels = (np.asarray(RGB_IMAGE)[..., ::-1] / 255 * white_level).astype(np.uint16)
    return cv2.imencode(suffix, pixels)[1].tobytes()


def encode_heic(orientation=1):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    image = RGB_IMAGE.transpose(Image.Transpose.ROTATE_90) if orientation == 6 else RGB_IMAGE
    pillow_heif.encode("RGB", image.size, image.tobytes(), buffer, quality=95, exif=exif.tobytes())
    return buffer.getvalue()


def encode_16_bit_rgba():
    pixels = (np.asarray(RGB_IMAGE)[..., ::-1] / 255 * 4095).astype(np.uint16)
    return cv2.imencode(".png", np.dstack([pixels, np.full_like(pixels[..., 0], 65535)]))[
        1
    ].tobytes()


def make_transparent_case():
    image = RGB_IMAGE.copy()
    image.putalpha(128)
    return encode_image(image), Image.blend(Image.new("RGB", image.size, "white"), RGB_IMAGE, 0.5)


CASES = {
    **{
        name: (encode_image(RGB_IMAGE, name), RGB_IMAGE) for name in ("jpeg", "webp", "tiff", "bmp")
    },
    **{
        f"rotated {name}": (encode_rotated(name), RGB_IMAGE)
        for name in ("jpeg", "png", "tiff", "webp")
    },
    "heic": (encode_heic(), RGB_IMAGE),
    "rotated heic": (encode_heic(6), RGB_IMAGE),
    "jpeg 2000": (encode_image(RGB_IMAGE, "jpeg2000"), RGB_IMAGE),
    "lzw tiff": (encode_image(RGB_IMAGE, "tiff", compression="tiff_lzw"), RGB_IMAGE),
    "jpeg tiff": (encode_image(RGB_IMAGE, "tiff", compression="jpeg"), RGB_IMAGE),
    "palette tiff": (encode_image(RGB_IMAGE.quantize(), "tiff"), RGB_IMAGE),
    "16-bit rgba": (encode_16_bit_rgba(), RGB_IMAGE),
    "grayscale": (encode_image(GRAY_IMAGE), GRAY_IMAGE),
    "palette": (encode_image(RGB_IMAGE.quantize()), RGB_IMAGE),
    "cmyk": (encode_image(RGB_IMAGE.convert("CMYK"), "jpeg"), RGB_IMAGE),
    "transparent": make_transparent_case(),
    "16-bit": (encode_scaled_gray(65535, np.uint16, "png"), GRAY_IMAGE),
    "12-bit in uint16": (encode_scaled_gray(4095, np.uint16, "tiff"), GRAY_IMAGE),
    "float": (encode_scaled_gray(1, np.float32, "tiff"), GRAY_IMAGE),
    **{
        f"16-bit rgb {white_level}{suffix}": (encode_16_bit_rgb(white_level, suffix), RGB_IMAGE)
        for white_level in (4095, 65535)
        for suffix in (".png", ".tiff")
    },
}


@pytest.mark.parametrize("case", CASES)
def test_decode_image_returns_upright_rgb(case):
    content, expected = CASES[case]
    decoded = decode_image(content, 64)
    assert decoded.full_size == (32, 48)
    assert not decoded.truncated
    assert np.abs(decoded.pixels - np.asarray(expected.convert("RGB"), float)).mean() < 4


def test_truncated_jpeg_decodes_partially():
    content = encode_image(make_image(1, (200, 200)), "jpeg", quality=95)
    decoded = decode_image(content[: len(content) * 2 // 3], 200)
    assert decoded.truncated
    np.testing.assert_array_equal(decoded.pixels[:50], decode_image(content, 200).pixels[:50])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("image_format", ["png", "tiff"])
def test_16_bit_orientation_matches_8_bit(orientation, image_format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    deep = Image.fromarray(np.asarray(GRAY_IMAGE, np.uint16) * 257)
    actual = decode_image(encode_image(deep, image_format, exif=exif), 64)
    expected = decode_image(encode_image(GRAY_IMAGE, exif=exif), 64)
    np.testing.assert_array_equal(actual.pixels, expected.pixels)
    assert actual.full_size == expected.full_size
