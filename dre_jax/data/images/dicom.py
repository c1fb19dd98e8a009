"""Reads DICOM images as a viewer displays them. Importing this module loads pydicom."""

import io

import numpy as np
import pydicom
from pydicom import pixels

from dre_jax.core.errors import UserError
from dre_jax.data.images.intensity import RawImage, ValueRange, scale_to_8_bit


def _decode_first_frame(dataset: pydicom.Dataset) -> np.ndarray:
    if "TransferSyntaxUID" not in dataset.file_meta:  # The default of files without a header.
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        return pixels.pixel_array(dataset, index=0)
    except RuntimeError as error:
        raise UserError(
            f"no installed pydicom plugin decodes its transfer syntax {syntax.name!r}; install "
            "python-gdcm or pylibjpeg[all], or decompress it"
        ) from error


def _apply_display_transform(
    dataset: pydicom.Dataset, values: np.ndarray
) -> tuple[np.ndarray, ValueRange] | None:
    """Returns the values after the file's window or lookup table, and their range."""
    if dataset.get("WindowCenter") is not None and np.min(dataset.get("WindowWidth") or 0) >= 1:
        low, high = sorted(pixels.apply_windowing(np.array([-np.inf, np.inf]), dataset))
        return pixels.apply_windowing(values, dataset), (low, high)
    if dataset.get("VOILUTSequence"):
        bit_count = dataset.VOILUTSequence[0].LUTDescriptor[2]
        return pixels.apply_voi(np.round(values).astype(np.int32), dataset), (0, 2**bit_count - 1)
    return None


def read_dicom(content: bytes, *, use_window: bool) -> tuple[RawImage, str]:
    """Returns the first frame, in which bright means high, and the patient's id.

    Args:
        use_window: Whether to scale to 8 bits by the file's window or, without one, by a declared
            bit depth below 16. Other files keep their units, such as Hounsfield units.
    """
    dataset = pydicom.dcmread(io.BytesIO(content), force=True)
    stored = _decode_first_frame(dataset)
    bit_count = dataset.get("BitsStored", 32)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colors = pixels.apply_color_lut(stored, dataset)[..., :3]
        values = scale_to_8_bit(colors, (0, 255 if colors.max() <= 255 else 65535))
    elif stored.ndim == 3:
        values = scale_to_8_bit(stored, (0, 2**bit_count - 1))
    else:
        values = _convert_monochrome(dataset, stored, bit_count, use_window)[..., None]
    page_count = int(dataset.get("NumberOfFrames") or 1)
    return RawImage(values, page_count=page_count), str(dataset.get("PatientID") or "")


def _convert_monochrome(
    dataset: pydicom.Dataset, stored: np.ndarray, bit_count: int, use_window: bool
) -> np.ndarray:
    values = pixels.apply_modality_lut(stored, dataset)
    is_inverted = dataset.PhotometricInterpretation == "MONOCHROME1"
    is_padding = stored == dataset.get("PixelPaddingValue", np.nan)
    is_unsigned, white = stored.dtype.kind == "u", 2**bit_count - 1
    display = _apply_display_transform(dataset, values) if use_window else None
    has_own_depth = is_unsigned and bit_count < 16 and np.array_equal(values, stored)
    if use_window and display is None and has_own_depth:
        display = values, (0, white)
    if display is not None:
        values, (low, high) = display
        values = np.where(is_padding, np.nan, values)
        return scale_to_8_bit(values, (high, low) if is_inverted else (low, high))
    if is_inverted:
        mirrored = (white if is_unsigned else 0) - stored.astype(np.float64)
        values = pixels.apply_modality_lut(mirrored.astype(np.int64), dataset)
    return np.where(is_padding, np.nan, values)
