import json

import numpy as np
import pytest
import tifffile
from PIL import Image

import dre_jax as dj


def write_squares(root, ground, square, dtype, count=4, suffix="tif"):
    """Writes images of a square on a uniform ground, and returns their pixels."""
    pixels = np.full((16, 16), ground, dtype)
    pixels[4:12, 4:12] = square
    (root / "a").mkdir(parents=True, exist_ok=True)
    for index in range(count):
        path = root / f"a/{index}.{suffix}"
        Image.fromarray(pixels).save(path) if suffix == "png" else tifffile.imwrite(path, pixels)
    return pixels


def read_levels(root, **options):
    """Returns the distinct pairs of the 8-bit values of the ground and the square."""
    inputs = dj.data.read_images(root, 16, **options).inputs()
    return set(map(tuple, inputs[:, 8, [1, 8], 0].tolist()))


@pytest.mark.parametrize(
    ("ground", "square", "dtype", "defect", "expected"),
    [
        (900, 3600, np.uint16, 4200, (56, 224)),
        (900, 3600, np.uint16, 65535, (56, 224)),
        (60, 240, np.float32, 255.6, (60, 240)),
        (0.2, 0.8, np.float16, np.inf, (51, 204)),
        (0.2, 0.8, np.float64, np.nan, (51, 204)),
        (-1000, -450, np.int16, 3000, (0, 255)),
        (-20, 20, np.int8, -128, (0, 255)),
        (29000, 30000, np.uint16, 0, (0, 255)),
        (1e5, 2e5, np.uint32, 4e9, (0, 255)),
        (1e-6, 2e-6, np.float32, 1, (0, 255)),
    ],
)
@pytest.mark.parametrize("defect_count", [1, 4])
def test_defective_pixel_leaves_scale_unchanged(
    tmp_path, ground, square, dtype, defect, expected, defect_count
):
    pixels = write_squares(tmp_path, ground, square, dtype)
    pixels[0, 0] = defect
    for index in range(defect_count):
        tifffile.imwrite(tmp_path / f"a/{index}.tif", pixels)
    assert read_levels(tmp_path) == {expected}


@pytest.mark.parametrize("value", [65535, -9999, -3.4e38])
def test_saturated_or_missing_region_leaves_scale_unchanged(tmp_path, value):
    pixels = write_squares(tmp_path, 900, 3600, np.float32)
    pixels[:3] = value
    tifffile.imwrite(tmp_path / "a/0.tif", pixels)
    assert read_levels(tmp_path) == {(56, 224)}


def test_dim_image_shares_scale_unless_format_1(tmp_path):
    write_squares(tmp_path, 0, 3600, np.uint16, suffix="png")
    write_squares(tmp_path, 0, 240, np.uint16, count=1, suffix="png")
    assert read_levels(tmp_path) == {(0, 224), (0, 15)}
    assert read_levels(tmp_path, schema={"format": 1}) == {(0, 224), (0, 240)}


def test_16_bit_files_match_8_bit_files_of_same_data_set(tmp_path):
    write_squares(tmp_path, 70, 100, np.uint8, suffix="png")
    write_squares(tmp_path, 70 * 257, 100 * 257, np.uint16)
    assert read_levels(tmp_path) == {(70, 100)}


def test_stored_schema_scales_new_data(tmp_path):
    write_squares(tmp_path / "train", -1000, 20, np.int16)
    write_squares(tmp_path / "new", -1000, -600, np.int16)
    schema = json.loads(json.dumps(dj.data.read_images(tmp_path / "train", 16).schema))
    assert read_levels(tmp_path / "new") == {(0, 255)}
    assert read_levels(tmp_path / "new", schema=schema) == {(0, 100)}
    assert read_levels(tmp_path / "new", intensity_range=(-1200, -180)) == {(50, 150)}


def test_new_data_in_other_units_is_reported(tmp_path):
    write_squares(tmp_path, 0.2, 0.8, np.float32)
    data = dj.data.read_images(tmp_path, 16, schema={"intensity_range": [0, 4095]})
    assert data.counts == {"lost_contrast": 4}
    assert "data.intensity_range" in data.notes[0]
