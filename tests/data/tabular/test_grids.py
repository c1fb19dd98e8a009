import dataclasses

import numpy as np
import pandas as pd
import pytest
from helpers import read_results, run_cli

import dre_jax as dj
from dre_jax.data.loaders import load_training_batches
from dre_jax.data.tabular.grids import read_grid
from dre_jax.data.tabular.schema import Schema


def make_cells():
    """Three adjacent regions at 1/12 degree, with rounded coordinates and four empty cells."""
    rng = np.random.default_rng(0)
    rows, columns = np.indices((10, 18)).reshape(2, -1)
    frame = pd.DataFrame(
        {
            "lon": (columns / 12).round(4),
            "lat": (40 + rows / 12).round(4),
            "region": columns // 6 + 1,
            "a": rng.random(180),
            "b": rng.random(180),
        }
    )
    return frame.assign(y=100 + 10 * frame.a)[(rows > 1) | (columns > 1)]


def write_and_read(directory, frame):
    frame.to_csv(directory / "cells.csv", index=False)
    return read_encoded_grid(directory / "cells.csv", "y")


def read_encoded_grid(path, target):
    parsed = read_grid(path, Schema(target, "region"))
    return parsed.encoder.fit(parsed.data.rows[parsed.data.domains < 2])


def read_augmented_patches(train):
    uniform_samples = np.random.default_rng(0).random((len(train), 5))
    return train.augmented(train)(np.arange(len(train)), uniform_samples)


def test_patch_is_centered_and_zero_on_empty_cells(tmp_path):
    source = write_and_read(tmp_path, make_cells())
    x = source.data.inputs()
    expected = [(make_cells()[c.name] - c.mean) / c.deviation for c in source.encoding.columns]
    np.testing.assert_allclose(x[:, 8, 8, :2], np.transpose(expected), atol=1e-6)
    np.testing.assert_array_equal(x[0, 8, 9, :2], x[1, 8, 8, :2])
    assert x[0, 8, 8, 2] == 1
    assert not x[0, :8].any()
    assert not x[0, 8, 7].any()


def test_attributions_are_zero_on_empty_cells_and_validity_channel(tmp_path):
    x = write_and_read(tmp_path, make_cells()).data.inputs(slice(1))
    model, variables = dj.models.unet(channels=3, width=2, depth=2)
    attributions = dj.explain(model, variables, x, dj.input_gradient(), raw=True)
    assert attributions.any()
    assert not attributions[x[..., 2] == 0].any()
    assert not attributions[..., 2].any()


def test_training_patches_contain_only_training_targets(tmp_path):
    train = dj.data.split(write_and_read(tmp_path, make_cells()).data, "3").train
    _, y = read_augmented_patches(train)
    assert set(y[~np.isnan(y)]) == set(train.labels)
    np.testing.assert_array_equal(y[:, 8, 8], train.labels)


def test_targets_are_flipped_with_inputs(tmp_path):
    train = dj.data.split(write_and_read(tmp_path, make_cells()).data, "3").train
    x, y = read_augmented_patches(train)
    has_target = ~np.isnan(y)
    assert not np.array_equal(x, train.inputs())
    np.testing.assert_allclose(y[has_target], x[..., 0][has_target], atol=1e-4)


def test_masks_are_flipped_with_inputs(tmp_path):
    data = write_and_read(tmp_path, make_cells()).data
    masked = dataclasses.replace(data, read_masks=lambda rows: data.read(rows)[..., 0] > 0)
    (batch,) = load_training_batches(masked, 16, range(1), with_masks=True)
    # A flip fills the first row or column with cells from outside the original patch.
    np.testing.assert_array_equal(batch.mask[:, 1:, 1:], batch.x[:, 1:, 1:, 0] > 0)


def test_test_domain_targets_do_not_affect_training_data(tmp_path):
    frame = make_cells()
    modified = frame.assign(y=frame.y.where(frame.region < 3, -5 * frame.b))
    expected, actual = (
        dj.data.split(write_and_read(tmp_path, cells).data, "3") for cells in (frame, modified)
    )
    np.testing.assert_equal(
        read_augmented_patches(actual.train), read_augmented_patches(expected.train)
    )
    np.testing.assert_array_equal(actual.validation.labels, expected.validation.labels)


@pytest.mark.slow
def test_grid_run_reports_and_predicts_in_original_units(tmp_path):
    frame, run_directory = make_cells(), tmp_path / "run"
    frame.to_csv(tmp_path / "cells.csv", index=False)
    settings = {
        "data.root": tmp_path / "cells.csv",
        "data.target": "y",
        "data.domain_column": "region",
        "model.width": 4,
        "model.depth": 2,
        "train.steps": 4,
        "eval.max_examples": 8,
        "eval.max_perturbed": 2,
        "eval.expert": "a=1,b=0",
    }
    run_cli("--config=grid:erm", f"--workdir={run_directory}", **settings)
    scores = read_results(run_directory)["out_of_domain"]
    assert scores["mae"] < 10
    assert "scientific_consistency" in scores
    assert "leading feature" in (run_directory / "report.html").read_text()

    frame.drop(columns="y").to_csv(tmp_path / "new.csv", index=False)
    run_cli(
        "explain", f"--workdir={run_directory}", f"--out={tmp_path / 'out'}", tmp_path / "new.csv"
    )
    predictions = pd.read_csv(tmp_path / "out/predictions.csv")
    assert ",".join(predictions) == "file,row,lon,lat,prediction,attribution(a),attribution(b)"
    errors = np.abs(predictions.prediction - frame.y.to_numpy())
    assert errors[frame.region.to_numpy() == 3].mean() == pytest.approx(scores["mae"], rel=1e-3)


@pytest.mark.parametrize("suffix", ["nc", "tif"])
def test_raster_file_equals_table(tmp_path, suffix):
    path = tmp_path / f"cells.{suffix}"
    variables = make_cells().set_index(["lat", "lon"]).astype(float).to_xarray().rename(y="target")
    if suffix == "nc":
        variables.to_netcdf(path)
    else:
        import rioxarray  # noqa: F401  Registers the `rio` accessor.

        variables.rename(lon="x", lat="y").rio.to_raster(path)
    actual = read_encoded_grid(path, "target").data
    expected = write_and_read(tmp_path, make_cells()).data
    np.testing.assert_allclose(
        actual.inputs(actual.labels.argsort()),
        expected.inputs(expected.labels.argsort()),
        atol=1e-6,
    )


def add_outlier(frame):
    is_outlier = frame.index == 50
    return frame.assign(lon=frame.lon.mask(is_outlier, 1e5), lat=frame.lat.mask(is_outlier, 1e5))


@pytest.mark.parametrize(
    ("modify_fn", "message"),
    [
        (add_outlier, "over the limit|regular grid"),
        (lambda frame: frame.assign(lon=frame.lon + 0.02 * frame.a), "regular grid"),
        (lambda frame: pd.concat([frame, frame[:1]]), "same cell"),
    ],
)
def test_invalid_coordinates_are_rejected(tmp_path, modify_fn, message):
    with pytest.raises(dj.UserError, match=message):
        write_and_read(tmp_path, modify_fn(make_cells()))
