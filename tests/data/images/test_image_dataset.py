import dataclasses
import shutil
import struct
import unicodedata
import zlib

import numpy as np
import pytest
from helpers import make_image, write_image_tree
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from PIL import ExifTags, Image

import dre_jax as dj
from dre_jax.augmentation import host_crop
from dre_jax.data.loaders import load_training_batches


def test_class_directories_match_by_canonical_name(tmp_path):
    write_image_tree(tmp_path, "a", ("bee", "café", "dog"), 2)
    write_image_tree(tmp_path, "b", (unicodedata.normalize("NFD", "Café"), "DOG "), 1)
    data = dj.data.read_images(tmp_path, 16)
    assert data.classes == ("bee", "café", "dog")
    assert data.labels.tolist() == [0, 0, 1, 1, 2, 2, 1, 2]


def test_invalid_files_are_counted_and_reported(tmp_path):
    directory = write_image_tree(tmp_path, "a") / "a/cat"
    make_image(1, (200, 200)).save(directory / "truncated.jpg", quality=95)
    jpeg, png = (directory / "truncated.jpg").read_bytes(), (directory / "0.png").read_bytes()
    header = b"IHDR" + struct.pack(">IIBBBBB", 10**5, 10**5, 8, 2, 0, 0, 0)
    contents = {
        "empty.jpg": b"",
        "text.png": b"hello",
        "truncated.jpg": jpeg[: len(jpeg) * 2 // 3],
        "oversized.png": png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:],
    }
    for name, content in contents.items():
        (directory / name).write_bytes(content)
    (directory / "dangling.png").symlink_to("missing.png")
    data = dj.data.read_images(tmp_path, 16)
    assert len(data) == 11
    assert data.counts == {"unreadable": 3, "too_large": 1, "truncated": 1}
    for name, note in zip(("empty.jpg", "oversized.png", "truncated.jpg"), data.notes, strict=True):
        assert name in note


def test_boxes_and_masks_follow_exif_orientation(tmp_path):
    pixels = np.zeros((32, 64), np.uint8)
    pixels[8:16, 32:48] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for name in "abc":
        Image.fromarray(np.rot90(pixels)).save(tmp_path / f"{name}.png", exif=exif)
    Image.fromarray(pixels).save(tmp_path / "upright.png")
    Image.fromarray(np.rot90(pixels) // 255).save(tmp_path / "stored.png")
    (tmp_path / "manifest.csv").write_text(
        "path,label,mask,x0,y0,x1,y1\n"
        "a.png,a,,32,8,48,16\n"
        "b.png,b,upright.png,,,,\n"
        "c.png,b,stored.png,,,,\n"
    )
    data = dj.data.read_images(tmp_path, 16)
    np.testing.assert_array_equal(data.read_masks(data.rows), data.inputs()[..., 0] > 127)


@pytest.mark.parametrize("mask_source", ["manifest", "replaced_reader"])
def test_batch_masks_align_with_cropped_images(tmp_path, mask_source):
    # The sizes are larger than, smaller than and equal to the cached side of 39 pixels.
    lines = ["path,label,mask"]
    for index, shape in enumerate([(64, 96), (32, 32), (39, 39), (96, 64)]):
        pixels = np.zeros(shape, np.uint8)
        pixels[shape[0] // 4 : shape[0] // 2 + 3 * index, shape[1] // 8 : shape[1] // 2] = 255
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
        mask_name = f"{index}.png" if mask_source == "manifest" else ""
        lines.append(f"{index}.png,{index % 2},{mask_name}")
    (tmp_path / "manifest.csv").write_text("\n".join(lines))
    data = dj.data.read_images(tmp_path, 32)[::-1]
    if mask_source == "replaced_reader":
        data = dataclasses.replace(data, read_masks=lambda rows: data.read(rows)[..., 0] > 127)
    (batch,) = load_training_batches(data, 64, range(1), with_masks=True, block=slice(8, None))
    (unmasked,) = load_training_batches(data, 64, range(1), block=slice(8, None))
    np.testing.assert_array_equal(batch.x, unmasked.x)
    # Resampling quantizes the boundary, so the comparison allows an error of one pixel.
    neighborhoods = sliding_window_view(batch.x[..., 0] > 127, (3, 3), axis=(1, 2))
    masks = batch.mask[:, 1:-1, 1:-1]
    assert masks[neighborhoods.all((-2, -1))].all()
    assert not masks[~neighborhoods.any((-2, -1))].any()


@given(st.lists(st.floats(0, 1, exclude_max=True), min_size=5, max_size=5))
def test_crop_mask_samples_same_coordinates_as_crop_image(uniform_samples):
    coordinates = np.moveaxis(np.indices((40, 30), np.float32), 0, -1)
    window = host_crop.compute_crop_window(coordinates.shape, 0.75, uniform_samples)
    np.testing.assert_allclose(
        host_crop.crop_mask(coordinates, window, 32),
        host_crop.crop_image(coordinates, window, 32),
        atol=0.501,
    )


@given(st.floats(0.6, 1.7), st.floats(0, 1), st.floats(0, 1))
def test_crop_area_and_aspect_are_in_published_range(aspect, area_sample, aspect_sample):
    height, width = host_crop.compute_crop_fractions(aspect, area_sample, aspect_sample)
    assert 0.7 - 1e-9 <= height * width <= 1
    assert 0.75 - 1e-9 <= aspect * width / height <= 4 / 3 + 1e-9


@given(st.floats(2, 50), st.booleans(), st.floats(0, 1), st.floats(0, 1))
def test_elongated_crops_keep_most_of_area(ratio, is_wide, area_sample, aspect_sample):
    aspect = ratio if is_wide else 1 / ratio
    height, width = host_crop.compute_crop_fractions(aspect, area_sample, aspect_sample)
    assert 0.7 - 1e-9 <= height * width <= 1


def read_ramp_crops(root, shape, **options):
    """Returns the first row of 50 training crops of an image that brightens from left to right."""
    (root / "a").mkdir(exist_ok=True)
    ramp = np.broadcast_to(np.linspace(0, 255, shape[1]).astype(np.uint8), shape)
    Image.fromarray(ramp).save(root / "a/0.png")
    data = dj.data.read_images(root, 16, **options)
    crops, _ = data.augmented(data)(np.zeros(50, int), np.random.default_rng(0).random((50, 5)))
    return crops[:, 0, :, 0].astype(int)


@pytest.mark.parametrize("flip", [True, False])
def test_flip_setting_controls_mirroring(tmp_path, flip):
    crops = read_ramp_crops(tmp_path, (32, 32), flip=flip)
    assert (crops[:, 0] > crops[:, -1]).any() == flip
    assert len(np.unique(crops, axis=0)) > 5


def test_only_format_1_crops_a_third_of_elongated_images(tmp_path):
    assert np.ptp(read_ramp_crops(tmp_path, (32, 128)), axis=1).min() > 0.6 * 255
    assert np.ptp(read_ramp_crops(tmp_path, (32, 128), schema={"format": 1}), axis=1).max() < 85


def test_partial_groups_and_fingerprint_do_not_depend_on_directory(tmp_path):
    root = write_image_tree(tmp_path / "a", "a", count=2)
    (root / "manifest.csv").write_text(
        "path,label,group\na/cat/0.png,cat,m\na/cat/1.png,cat,M\n"
        "a/dog/0.png,dog,\na/dog/1.png,dog,NA\n"
    )
    data = dj.data.read_images(root, 8)
    assert data.groups[0] == data.groups[1] and len(set(data.groups)) == 3
    assert len(set(data.digests)) == 4
    copy = shutil.copytree(root, tmp_path / "z")
    assert dj.data.read_images(copy, 8).fingerprint == data.fingerprint


@pytest.mark.parametrize(
    "options",
    [
        {"bands": (1, 2)},
        {"bands": (0,)},
        {"intensity_range": (5, 1)},
        {"intensity_range": ("a",)},
        {"mask_orientation": "up"},
        {"subgroups": ("sex",)},
    ],
)
def test_invalid_setting_is_named(tmp_path, options):
    with pytest.raises(dj.UserError, match=f"data.{next(iter(options))}"):
        dj.data.read_images(write_image_tree(tmp_path, "a", count=1), 8, **options)


def test_real_bird_boxes_load(shared_data):
    data = dj.data.read_images(shared_data / "birds", 32)
    assert (len(data), len(data.classes)) == (543, 10)
    assert data.read_masks(data.rows).any((1, 2)).all()
