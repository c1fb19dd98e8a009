"""Decodes image files to upright 8-bit RGB arrays."""

import io
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from dre_jax.core.errors import UserError
from dre_jax.data.images import formats, intensity
from dre_jax.data.images.intensity import RawImage, ValueRange
from dre_jax.data.images.schema import ImageSchema

DECODE_ERRORS = (OSError, ValueError, SyntaxError, EOFError)
"""The exceptions of an invalid image. The message of a `UserError` continues the file's name."""

TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_FORMAT_1_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
PILLOW_FORMATS = (*_FORMAT_1_PILLOW_FORMATS, "JPEG2000")
_JPEG_SCAN, _JPEG_END = b"\xff\xda", b"\xff\xd9"
_DEFAULT_SCHEMA = ImageSchema()


class DecodedImage(NamedTuple):
    """An image, and what its file declares. See `RawImage` for the attributes that it shares.

    Attributes:
        pixels: `uint8` RGB.
        full_size: The file's `(height, width)` after its orientation is applied.
        truncated: Whether the file is a JPEG that ends early.
        value_range: The file's own extremes, if `pixels` depends on the intensity range.
        patient_id: The `PatientID` of a DICOM file.
    """

    pixels: np.ndarray
    full_size: tuple[int, int]
    truncated: bool
    orientation: int = 1
    page_count: int = 1
    band_count: int = 0
    value_range: ValueRange | None = None
    patient_id: str = ""


def apply_orientation(values: np.ndarray, orientation: int) -> np.ndarray:
    """Returns an upright view of an array that is stored with an EXIF `orientation`."""
    values = values.swapaxes(0, 1) if orientation in TRANSPOSED_ORIENTATIONS else values
    values = values[::-1] if orientation in (3, 4, 7, 8) else values
    return values[:, ::-1] if orientation in (2, 3, 6, 7) else values


def get_orientation(image: Image.Image) -> int:
    """Returns the EXIF orientation, or 1 if there is no valid one."""
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def _limit_size(pixels: np.ndarray, max_side: int) -> np.ndarray:
    height, width = pixels.shape[:2]
    target_size = (min(width, max_side), min(height, max_side))
    return cv2.resize(pixels, target_size, interpolation=cv2.INTER_AREA)


def _convert_raw_image(raw: RawImage, max_side: int, limits: ValueRange | None) -> DecodedImage:
    pixels, value_range = raw.values, None
    if pixels.dtype != np.uint8:
        values = intensity.mask_missing_values(pixels)
        value_range = intensity.measure_range(values)
        limits = limits or intensity.fit_range(np.array([value_range]))
        pixels = intensity.scale_to_8_bit(values, limits)
    if raw.opacity is not None:
        pixels = np.round(pixels * raw.opacity + 255 * (1 - raw.opacity)).astype(np.uint8)
    pixels = np.ascontiguousarray(apply_orientation(pixels, raw.orientation))
    resized = _limit_size(pixels, max_side)
    rgb = cv2.cvtColor(resized, cv2.COLOR_GRAY2RGB) if resized.ndim == 2 else resized
    properties = raw.orientation, raw.page_count, raw.band_count, value_range
    return DecodedImage(rgb, (pixels.shape[0], pixels.shape[1]), False, *properties)


def _read_16_bit_color(content: bytes, orientation: int) -> RawImage:
    """Decodes with OpenCV, because Pillow keeps only the high byte of each color value."""
    values = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("OpenCV cannot decode the file.")
    opacity = values[..., 3:] / np.float32(65535) if values.shape[-1] == 4 else None
    return RawImage(values[..., 2::-1], opacity, orientation)


def _scale_as_format_1(image: Image.Image, content: bytes, is_16_bit_rgb: bool) -> Image.Image:
    values = np.asarray(image) if image.mode.startswith(("I", "F")) else None
    if is_16_bit_rgb:
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH
        values = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    return image if values is None else Image.fromarray(intensity.scale_by_own_maximum(values))


def _decode_with_pillow(content: bytes, max_side: int, schema: ImageSchema) -> DecodedImage:
    file: ImageFile.ImageFile
    if schema.format > 1 and formats.is_heif(content):
        import pillow_heif

        file = pillow_heif.HeifImageFile(io.BytesIO(content))
        if file.width * file.height > 2 * (Image.MAX_IMAGE_PIXELS or np.inf):
            raise Image.DecompressionBombError
    else:
        # An end marker lets a truncated JPEG decode partially. Other formats ignore it.
        known_formats = PILLOW_FORMATS if schema.format > 1 else _FORMAT_1_PILLOW_FORMATS
        file = Image.open(io.BytesIO(content + _JPEG_END), formats=known_formats)
    image: Image.Image = file
    is_16_bit_color = image.mode.startswith("RGB") and ";16" in str(file.tile[:1])
    truncated = image.format == "JPEG" and content.rfind(_JPEG_END) < content.rfind(_JPEG_SCAN)
    # The further frames of an MPO or HEIF photo are previews and depth maps.
    page_count = 1 if image.format in ("MPO", "HEIF") else getattr(file, "n_frames", 1)
    orientation = get_orientation(image)
    if schema.format > 1 and is_16_bit_color and image.format == "PNG":
        raw = _read_16_bit_color(content, orientation)
        return _convert_raw_image(raw, max_side, schema.intensity_range)
    if schema.format > 1 and image.mode.startswith(("I", "F")):
        raw = RawImage(np.asarray(image)[..., None], None, orientation, page_count)
        return _convert_raw_image(raw, max_side, schema.intensity_range)
    width, height = image.size
    # Pillow reports a TIFF's size with its orientation already applied.
    if image.format != "TIFF" and orientation in TRANSPOSED_ORIENTATIONS:
        width, height = height, width
    image.draft(None, (max_side, max_side))
    ImageOps.exif_transpose(image, in_place=True)
    if schema.format == 1:
        image = _scale_as_format_1(image, content, is_16_bit_color and image.mode == "RGB")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    pixels = _limit_size(np.asarray(image.convert("RGB")), max_side)
    return DecodedImage(pixels, (height, width), truncated, orientation, page_count)


def decode_image(
    content: bytes, max_side: int, schema: ImageSchema = _DEFAULT_SCHEMA
) -> DecodedImage:
    """Decodes a file, and downscales each axis that is longer than `max_side` to that length.

    If `schema` has no intensity range, a file that needs one is scaled as a data set of its own.
    """
    raw, patient_id = None, ""
    try:
        if schema.format > 1 and formats.is_dicom(content):
            from dre_jax.data.images import dicom

            raw, patient_id = dicom.read_dicom(content, use_window=schema.dicom_windows)
        elif schema.format > 1 and formats.is_tiff(content):
            from dre_jax.data.images import tiff

            raw = tiff.read_tiff(content, schema.bands)
        if raw is None:
            return _decode_with_pillow(content, max_side, schema)
    except (UserError, ImportError, Image.DecompressionBombError):
        raise
    except Exception as error:  # The parsers raise a dozen exception types for corrupt files.
        raise ValueError(f"The file is not a valid image: {error!r}") from error
    return _convert_raw_image(raw, max_side, schema.intensity_range)._replace(patient_id=patient_id)
