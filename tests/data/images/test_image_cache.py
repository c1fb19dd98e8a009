import errno
import io
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import write_image_tree
from PIL import Image

import dre_jax as dj
from dre_jax.data.images import image_cache


def test_modified_image_invalidates_cache(tmp_path):
    path = write_image_tree(tmp_path, "a", count=1) / "a/cat/0.bmp"
    Image.new("RGB", (8, 8), "red").save(path)
    original, status = dj.data.read_images(tmp_path, 8), path.stat()
    Image.new("RGB", (8, 8), "blue").save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    modified = dj.data.read_images(tmp_path, 8)
    assert modified.inputs()[0, 0, 0].tolist() == [0, 0, 255]
    assert modified.fingerprint != original.fingerprint


def test_eviction_enforces_size_limit(tmp_path, own_cache, monkeypatch):
    root = write_image_tree(tmp_path / "images")
    monkeypatch.setattr(image_cache, "MAX_CACHE_BYTES", 40_000)
    dj.data.read_images(root, 16)
    dj.data.read_images(root, 15)
    assert 0 < sum(path.stat().st_size for path in own_cache.rglob("*.pixels")) <= 40_000


def test_uncached_pixels_equal_cached_pixels(tmp_path, monkeypatch):
    root = write_image_tree(tmp_path / "images")
    expected = dj.data.read_images(root, 16).inputs()
    monkeypatch.setenv("DRE_CACHE", str(tmp_path / "empty_cache"))
    monkeypatch.setattr(image_cache, "MAX_CACHE_BYTES", 0)
    np.testing.assert_array_equal(dj.data.read_images(root, 16).inputs(), expected)
    assert not list(tmp_path.rglob("*.pixels"))


@pytest.mark.parametrize("suffix", ["npz", "pixels"])
@pytest.mark.parametrize(
    "damage_file",
    [
        Path.unlink,
        lambda path: os.truncate(path, 0),
        lambda path: os.truncate(path, path.stat().st_size - 1),
        lambda path: path.write_bytes(bytes(path.stat().st_size)),
    ],
)
def test_damaged_cache_is_rebuilt(tmp_path, own_cache, suffix, damage_file):
    root = write_image_tree(tmp_path / "images", count=1)
    expected = dj.data.read_images(root, 16).inputs()
    damage_file(next(own_cache.rglob(f"*.{suffix}")))
    np.testing.assert_array_equal(dj.data.read_images(root, 16).inputs(), expected)


def test_stored_schema_reuses_cache(tmp_path, monkeypatch):
    path = write_image_tree(tmp_path, "a", count=1) / "a/cat/deep.png"
    Image.fromarray(np.full((8, 8), 3000, np.uint16)).save(path)
    data = dj.data.read_images(tmp_path, 8)
    monkeypatch.delattr(image_cache, "build_index")
    assert dj.data.read_images(tmp_path, 8, schema=data.schema).fingerprint == data.fingerprint


def test_full_disk_error_names_cache_file(tmp_path, own_cache, monkeypatch):
    class FullStream(io.BytesIO):
        def write(self, content):
            raise OSError(errno.ENOSPC, "No space left on device")

    root, open_path = write_image_tree(tmp_path / "images", count=1), Path.open

    def open_on_full_disk(path, *arguments, **options):
        return FullStream() if path.suffix == ".pixels" else open_path(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_on_full_disk)
    with pytest.raises(OSError, match=r"No space left.*\.pixels"):
        dj.data.read_images(root, 16)
