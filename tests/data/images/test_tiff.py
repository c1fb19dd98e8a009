import numpy as np
import pytest
import tifffile

import dre_jax as dj
from dre_jax.app.defaults import base_config
from dre_jax.app.sources import read_source

BANDS = np.broadcast_to(np.array([200, 60, 40, 20, 90], np.uint8), (8, 8, 5))


def read_tiff_data(root, pixels, bands=(), **options):
    (root / "a").mkdir(exist_ok=True)
    tifffile.imwrite(root / "a/0.tif", pixels, **options)
    return dj.data.read_images(root, 8, bands=bands)


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (BANDS[..., :4], {"photometric": "rgb"}),
        (BANDS[..., :4], {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        (BANDS, {"photometric": "minisblack", "planarconfig": "contig", "bigtiff": True}),
        (BANDS.T, {"photometric": "minisblack", "planarconfig": "separate", "compression": "lzw"}),
        (
            BANDS.T / 255,
            {"photometric": "minisblack", "planarconfig": "separate", "byteorder": ">"},
        ),
    ],
)
def test_extra_bands_are_not_transparency(tmp_path, pixels, options):
    data = read_tiff_data(tmp_path, pixels, **options)
    assert data.inputs()[0, 0, 0].tolist() == [200, 60, 40]
    assert "data.bands" in data.notes[0]
    selected = read_tiff_data(tmp_path, pixels, (4, 1, 2), **options)
    assert selected.inputs()[0, 0, 0].tolist() == [20, 200, 60]
    assert selected.notes == ()
    assert dj.data.read_images(tmp_path, 8, schema=selected.schema).schema == selected.schema


@pytest.mark.parametrize("alpha_type", ["unassalpha", "assocalpha"])
def test_declared_alpha_is_composited_on_white(tmp_path, alpha_type):
    pixels = np.full((8, 8, 4), (200, 100, 0, 255), np.uint8)
    pixels[:2] = (40, 20, 0, 51) if alpha_type == "assocalpha" else (200, 100, 0, 51)
    data = read_tiff_data(tmp_path, pixels, photometric="rgb", extrasamples=[alpha_type])
    assert data.inputs()[0, [0, 7], 0].tolist() == [[244, 224, 204], [200, 100, 0]]


def test_pages_are_reported_or_read_as_bands(tmp_path):
    pages = BANDS.T[:3]
    assert "0.tif (3 pages)" in read_tiff_data(tmp_path, pages, photometric="minisblack").notes[0]
    data = read_tiff_data(tmp_path, pages, (2,), photometric="minisblack")
    assert data.inputs()[0, 0, 0].tolist() == [60] * 3
    assert data.notes == ()


def test_absent_band_is_named(tmp_path):
    with pytest.raises(dj.UserError, match=r"it has 3 bands, but data\.bands includes 7"):
        read_tiff_data(tmp_path, BANDS[..., :3], (7,), photometric="rgb")


def test_min_is_white_is_inverted(tmp_path):
    assert read_tiff_data(tmp_path, BANDS[..., 0], photometric="miniswhite").inputs().max() == 55


def test_declared_no_data_value_is_outside_scale(tmp_path):
    pixels = np.repeat(np.array([-500, 1000, 4095, 4095], np.int16), 16).reshape(8, 8)
    data = read_tiff_data(tmp_path, pixels, extratags=[(42113, "s", 0, "-500")])
    assert data.schema["intensity_range"] == (0, 4095)


def test_config_keys_reach_the_reader(tmp_path):
    read_tiff_data(tmp_path, BANDS.astype(np.int16), photometric="rgb", planarconfig="contig")
    config = base_config("images")
    config.hooks = ""
    config.data.update(root=str(tmp_path), bands="4,1,2", intensity_range="-10,245")
    assert read_source(config).data.inputs()[0, 0, 0].tolist() == [30, 210, 70]
