"""Recognizes image files by their suffix or their first bytes."""

import contextlib
import mimetypes
from pathlib import Path

FORMAT_1_SUFFIXES = frozenset(
    ".jpg .jpeg .jfif .png .webp .tif .tiff .bmp .gif .ppm .pgm .avif".split()  # noqa: SIM905
)
SUFFIXES = FORMAT_1_SUFFIXES | {
    *(".dcm", ".dicom", ".ima", ".heic", ".heif", ".hif"),
    *(".jpe", ".jp2", ".j2k", ".pbm", ".pnm", ".btf"),
}
_UNSUPPORTED_SUFFIXES = frozenset(
    ".nii .mha .mhd .nrrd .svs .ndpi .mrxs .czi .nd2 .lif .lsm .fits .exr .hdr .jxl .psd .tga "  # noqa: SIM905
    ".raw .dng .cr2 .cr3 .nef .arw .orf .raf .rw2 .npy .npz".split()
)
_SIDECAR_SUFFIXES = frozenset(
    ".txt .md .csv .tsv .xlsx .xls .ods .parquet .json .jsonl .xml .yaml .yml .html .log .db .ini "  # noqa: SIM905
    ".xmp .aae .tfw .jgw .pgw .prj .ovr .py .ipynb .sh .safetensors".split()
)
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", *_TIFF_SIGNATURES)
_HEADER_SIZE = 132


def is_tiff(content: bytes) -> bool:
    return content.startswith(_TIFF_SIGNATURES)


def is_dicom(content: bytes) -> bool:
    """Recognizes the DICOM preamble, or the first tag of a file that was written without one."""
    return content[128:132] == b"DICM" or content.startswith((b"\2\0\0\0UL", b"\x08\0"))


def is_heif(content: bytes) -> bool:
    return content[4:8] == b"ftyp" and content[8:11] != b"avi"


def has_image_header(path: Path) -> bool:
    """Returns whether a file without a known suffix is an image, as most DICOM files are."""
    suffix = path.suffix.lower()
    if suffix in _SIDECAR_SUFFIXES or suffix in _UNSUPPORTED_SUFFIXES or path.name == "DICOMDIR":
        return False
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                header = file.read(_HEADER_SIZE)
            # With a suffix, an image signature may be that of a backup or of a raw camera file.
            return is_dicom(header) or (not suffix[1:].isalpha() and header.startswith(_SIGNATURES))
    return False


def may_be_image(path: Path, *, is_beside_images: bool) -> bool:
    """Returns whether a file that cannot be decoded may nevertheless be one of the examples."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    media_type = mimetypes.types_map.get(suffix, "")
    if suffix in SUFFIXES | _UNSUPPORTED_SUFFIXES or media_type.startswith(("image/", "video/")):
        return True
    return is_beside_images and suffix not in ("", *_SIDECAR_SUFFIXES)
