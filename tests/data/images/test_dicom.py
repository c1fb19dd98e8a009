import numpy as np
import pydicom
import pytest
from helpers import write_image_tree
from pydicom import uid

import dre_jax as dj


def make_dicom(ground, square, photometric="MONOCHROME2", bits=12, dtype=np.uint16, **elements):
    pixels = np.full((16, 16, *np.shape(ground)), ground, dtype)
    pixels[4:12, 4:12] = square
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, photometric, bits)
    dataset.update(elements)
    return dataset


def write_dicom(path, dataset):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)


def read_levels(root, **options):
    """Returns the first image's 8-bit values of the ground and the square, in the red channel."""
    return dj.data.read_images(root, 16, **options).inputs()[0, 8, [1, 8], 0].tolist()


def make_lookup_table():
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [3, 10, 8])
    table.add_new("LUTData", "US", [70, 0, 100])
    return [table]


CT = {"RescaleSlope": 1, "RescaleIntercept": -1024, "WindowCenter": 40, "WindowWidth": 256}
CASES = {
    "12-bit": make_dicom(1124, 1606),
    "10-bit": make_dicom(281, 401, bits=10),
    "inverted": make_dicom(4095 - 1124, 4095 - 1606, "MONOCHROME1"),
    "rescale and window": make_dicom(1006, 1036, **CT),
    "signed": make_dicom(
        -18, 12, bits=16, dtype=np.int16, WindowCenter=[40, 0], WindowWidth=[256, 9]
    ),
    "inverted window": make_dicom(185, 155, "MONOCHROME1", WindowCenter=128, WindowWidth=256),
    "lookup table": make_dicom(10, 12, VOILUTSequence=make_lookup_table()),
    "color": make_dicom((70, 0, 9), (100, 9, 0), "RGB", 8, np.uint8),
    "luma and chroma": make_dicom((70, 128, 128), (100, 128, 128), "YBR_FULL", 8, np.uint8),
}


@pytest.mark.parametrize("case", CASES)
def test_dicom_is_read_as_displayed(tmp_path, case):
    write_dicom(tmp_path / "a/0.dcm", CASES[case])
    assert read_levels(tmp_path) == [70, 100]


def test_16_bit_monochrome_1_is_inverted(tmp_path):
    write_dicom(tmp_path / "a/0.dcm", make_dicom(60000, 20000, "MONOCHROME1", 16))
    assert read_levels(tmp_path) == [22, 177]


@pytest.mark.parametrize("name", ["IM0001", "1.2.840.113619.2", "0.DCM"])
def test_compressed_file_is_found_under_any_name(tmp_path, name):
    dataset = make_dicom(1124, 1606)
    dataset.compress(uid.RLELossless)
    write_dicom(tmp_path / "a" / name, dataset)
    assert read_levels(tmp_path) == [70, 100]


def test_intensity_range_replaces_window(tmp_path):
    write_dicom(tmp_path / "a/0.dcm", CASES["rescale and window"])
    assert read_levels(tmp_path, intensity_range=(-20, 235)) == [2, 32]


def test_undecodable_transfer_syntax_is_named(tmp_path):
    dataset = make_dicom(0, 1)
    dataset.PixelData = pydicom.encaps.encapsulate([b"\0\0"])
    dataset.file_meta.TransferSyntaxUID = uid.JPEGLSLossless
    write_dicom(write_image_tree(tmp_path, "a", count=1) / "a/cat/0.dcm", dataset)
    (note,) = dj.data.read_images(tmp_path, 16).notes
    assert "0.dcm" in note and "JPEG-LS Lossless" in note


def test_patient_ids_are_groups_unless_placeholders(tmp_path):
    for index, patient in enumerate([*"aabbcc", *["Anonymous"] * 4]):
        write_dicom(tmp_path / f"a/{index}.dcm", make_dicom(0, index, PatientID=patient))
    groups = dj.data.read_images(tmp_path, 16).groups
    assert (groups[:6:2] == groups[1:6:2]).all() and len(set(groups)) == 7
    assert dj.data.read_images(tmp_path, 16, group_column="none").groups is None
