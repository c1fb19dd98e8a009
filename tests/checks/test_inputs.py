import numpy as np
import pytest
from helpers import LINEAR, SMOOTH, make_smooth_variables, make_tiny_cnn

import dre_jax as dj

RNG = np.random.default_rng(0)
IMAGES, LABELS = RNG.random((2, 8, 8, 3)), [0, 1]
NORMALIZED_IMAGES = (IMAGES - 0.45) / 0.23
VARIABLES = make_smooth_variables()
ENTRY_POINTS = {
    "predict": lambda x: dj.predict(SMOOTH, VARIABLES, x),
    "explain": lambda x: dj.explain(SMOOTH, VARIABLES, x),
    "fit_masks": lambda x: dj.fit_masks(SMOOTH, VARIABLES, x),
    "completeness_error": lambda x: dj.completeness_error(SMOOTH, VARIABLES, x, np.zeros(x.shape)),
    "from_arrays": lambda x: dj.Dataset.from_arrays(x, np.zeros(len(x), int)),
    "from_reader": lambda x: dj.Dataset.from_reader(x.__getitem__, len(x), np.zeros(len(x), int)),
    "from_source": lambda x: dj.Dataset.from_source([{"image": row, "label": 0} for row in x]),
    "plots.maps": lambda x: dj.plots.maps(x, {}),
}
INVALID_IMAGES = {
    r"must be in \[0, 1\]": 255 * IMAGES,
    "dtype uint16": (4095 * IMAGES).astype(np.uint16),
    "channels first": IMAGES.transpose(0, 3, 1, 2),
    "channel axis": IMAGES[..., 0],
    "batch axis": (255 * IMAGES[0]).astype(np.uint8),
    "must be finite": np.where(IMAGES < 0.1, np.nan, IMAGES),
    "real numbers": IMAGES.astype(complex),
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_invalid_images_raise_user_error(entry_point):
    for message, x in INVALID_IMAGES.items():
        with pytest.raises(dj.UserError, match=message):
            ENTRY_POINTS[entry_point](x)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (NORMALIZED_IMAGES, "without normalization"),
        (2 * IMAGES - 1, "without normalization"),
        (IMAGES[0], "batch axis"),
        (RNG.random((2, 8, 8, 4)), r"fails on examples of shape \(8, 8, 4\)"),
    ],
)
def test_builtin_model_rejects_inputs_that_it_would_misread(x, message):
    with pytest.raises(dj.UserError, match=message):
        dj.predict(*make_tiny_cnn(), x)


@pytest.mark.parametrize(
    "x",
    [
        1000 * RNG.random((2, 5)),
        RNG.integers(256, size=(2, 5), dtype=np.uint8),
        RNG.normal(size=(2, 12, 12)),
        RNG.random((2, 1, 100, 12)),
        5 * RNG.normal(size=(2, 3, 3, 9)),
        50 * RNG.random((2, 8, 8, 6)),
        NORMALIZED_IMAGES,
    ],
)
def test_tables_sequences_and_grids_are_accepted_unchanged(x):
    variables = {"params": {"head": np.ones((*x.shape[1:], 2), np.float32)}}
    outputs = dj.predict(LINEAR, variables, dj.Dataset.from_arrays(x, LABELS))
    np.testing.assert_allclose(outputs[:, 0], x.reshape(2, -1).sum(1), rtol=1e-4, atol=1e-3)
