import numpy as np
import pytest
from PIL import ExifTags, Image

import dre_jax as dj

OBJECT = np.zeros((16, 16), np.uint8)
OBJECT[2:6, 2:8] = 1


def write_pair(root, mask, orientation=1):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    (root / "a").mkdir()
    Image.fromarray(255 * OBJECT).save(root / "a/0.png", exif=exif)
    mask.save(root / "a/0_mask.png")


@pytest.mark.parametrize("mode", ["P", "L"])
@pytest.mark.parametrize(("label", "outline"), [(1, 255), (15, 255), (255, 0)])
def test_outline_is_not_foreground(tmp_path, mode, label, outline):
    values = np.zeros_like(OBJECT)
    values[1:7, 1:9] = outline
    values[OBJECT > 0] = label
    write_pair(tmp_path, Image.fromarray(values).convert(mode))
    data = dj.data.read_images(tmp_path, 16)
    (tmp_path / "a/0_mask.png").unlink()  # Masks are decoded only once.
    np.testing.assert_array_equal(data.read_masks(data.rows)[0], OBJECT)


@pytest.mark.parametrize("orientation", [2, 3, 6])
def test_ambiguous_orientation_is_reported_and_declarable(tmp_path, orientation):
    write_pair(tmp_path, Image.fromarray(OBJECT), orientation)
    (note,) = dj.data.read_images(tmp_path, 16).notes
    assert "0.png" in note and "data.mask_orientation" in note
    stored = dj.data.read_images(tmp_path, 16, mask_orientation="stored")
    np.testing.assert_array_equal(stored.read_masks(stored.rows), stored.inputs()[..., 0] > 0)
    upright = dj.data.read_images(tmp_path, 16, mask_orientation="upright")
    np.testing.assert_array_equal(upright.read_masks(upright.rows)[0], OBJECT)
    assert stored.notes == upright.notes == ()


def test_mask_without_background_is_reported(tmp_path):
    write_pair(tmp_path, Image.fromarray(2 - OBJECT))
    assert dj.data.read_images(tmp_path, 16).counts == {"mask_without_background": 1}


@pytest.mark.parametrize("header", ["x0,y0,x1,y1", "xmin,ymin,xmax,ymax", "x1,y1,x2,y2"])
@pytest.mark.parametrize("box", ["8,4,16,8", "0.5,0.25,1.002,0.5"])
def test_boxes_are_read_as_pixels_or_fractions(tmp_path, header, box):
    Image.fromarray(OBJECT).save(tmp_path / "0.png")
    (tmp_path / "manifest.csv").write_text(f"path,label,{header}\n0.png,a,{box}\n")
    data = dj.data.read_images(tmp_path, 16)
    (mask,) = data.read_masks(data.rows)
    assert mask[4:8, 8:].all() and mask.sum() == 32
