import dataclasses

import numpy as np
import pytest
from helpers import TINY_DEMO, make_tiny_cnn, read_results, run_cli

import dre_jax as dj
from dre_jax import inference
from dre_jax.frozen import background, baselines, masked_head, views
from dre_jax.frozen.encoder import Encoder
from dre_jax.frozen.feature_cache import FrozenBackbone
from dre_jax.frozen.linear_head import LinearHead, balance_weights
from dre_jax.frozen.masks import MaskSource
from dre_jax.frozen.selection import Validation

DATA = dj.data.scenes(20, 16)
FROZEN = {
    **{key: value for key, value in TINY_DEMO.items() if not key.startswith("model.")},
    "model.name": "auto",
    "train.freeze_backbone": True,
    "dre_masked.background_offset": True,
}


@pytest.fixture(scope="module")
def backbone(dinov2_directory):
    return FrozenBackbone(*dj.models.from_pretrained(dinov2_directory, num_classes=6))


@pytest.fixture
def computed_counts(monkeypatch):
    """The number of examples in each call that runs a model."""
    counts, map_batches = [], inference.map_batches

    def count_then_map(function, read, count, size):
        counts.append(count)
        return map_batches(function, read, count, size)

    monkeypatch.setattr(inference, "map_batches", count_then_map)
    return counts


def test_cache_computes_each_image_once_for_any_head(
    backbone, dinov2_directory, own_cache, computed_counts
):
    def encode(data, seed):
        model, variables = dj.models.from_pretrained(dinov2_directory, 6, seed=seed)
        return FrozenBackbone(model, variables).encode(views.encode_images, data)["features"]

    first, second = encode(DATA[:50], 0), encode(DATA[::-1], 1)
    assert computed_counts == [50, 30]
    np.testing.assert_array_equal(second[::-1][:50], first)


def test_corrupt_cache_is_rebuilt_and_changed_weights_miss(backbone, own_cache, computed_counts):
    model, variables = backbone.model, backbone.variables
    expected = Encoder(FrozenBackbone(model, variables)).encode(DATA)
    next(own_cache.rglob("*.npz")).write_bytes(b"PK\x03\x04 truncated")
    np.testing.assert_array_equal(Encoder(FrozenBackbone(model, variables)).encode(DATA), expected)
    params = {**variables["params"], "class_token": variables["params"]["class_token"] * 2}
    Encoder(FrozenBackbone(model, {"params": params})).encode(DATA)
    assert computed_counts == [80, 80, 80]


@pytest.mark.parametrize(
    ("pooling", "mask_source"),
    [("backbone", "attention"), ("foreground", "attention"), ("crop", "auto")],
)
def test_model_reproduces_cached_features(backbone, pooling, mask_source):
    encoder = Encoder(backbone, pooling, MaskSource(DATA, mask_source, backbone).segmenter.head)
    features = encoder.encode(DATA)
    head = LinearHead(np.random.default_rng(0).normal(size=(features.shape[1], 6)), np.ones(6))
    actual = dj.predict(*encoder.attach_head(head), DATA)
    np.testing.assert_allclose(actual, head.apply(features), atol=0.01 * np.ptp(actual))


def test_missing_annotations_are_predicted_and_others_are_kept(backbone):
    def read_even_masks(rows):
        return (np.arange(16) < 8) & np.ones((16, 1), bool) & (rows % 2 == 0)[:, None, None]

    data = dataclasses.replace(DATA, read_masks=read_even_masks)
    masks = MaskSource(data, "auto", backbone).attach_masks().read_masks(data.rows)
    np.testing.assert_array_equal(masks[::2], read_even_masks(data.rows[::2]))
    assert np.mean(masks[1::2] == masks[::2]) > 0.8
    assert MaskSource(data, "annotation", "unused").attach_masks() is data


def test_annotation_source_requires_masks():
    with pytest.raises(dj.UserError, match="requires a training example with a mask"):
        MaskSource(dataclasses.replace(DATA, read_masks=None), "annotation", "unused")


class IdentityEncoder:
    pooling = "backbone"

    def encode(self, data):
        return data.inputs()


def make_shortcut_table(seed, correlation, noise=0.5):
    """Column 0 is a noisy cause of the label, and column 1 the domain, which correlates with it."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=1000)
    domains = np.where(rng.random(1000) < correlation, labels, 1 - labels)
    x = np.column_stack([labels + noise * rng.normal(size=1000), domains])
    return dj.Dataset.from_arrays(x, labels, domains)


def test_group_dro_and_dfr_raise_worst_group_accuracy():
    train, held_out, test = (make_shortcut_table(seed, 0.95) for seed in range(3))
    validation = Validation(held_out, balance_weights(held_out.labels), "worst_group_accuracy")
    encoder, is_minority = IdentityEncoder(), test.labels != test.domains
    candidates = [
        baselines.fit_erm_head(encoder, train, balance_weights(train.labels), validation),
        baselines.fit_group_dro_head(encoder, train, "group", validation),
        baselines.fit_dfr_head(encoder, held_out, 0),
    ]
    erm, group_dro, dfr = (
        np.mean((candidate.head.apply(test.inputs()).argmax(-1) == test.labels)[is_minority])
        for candidate in candidates
    )
    assert erm < 0.6 < 0.7 < min(group_dro, dfr)


@pytest.mark.parametrize(("noise", "expected"), [(0.2, True), (2.0, False)])
def test_background_is_shortcut_only_if_foreground_determines_label(noise, expected):
    data = make_shortcut_table(0, 0.9, noise)
    logits = np.log(np.where(np.eye(2)[data.domains], 0.9, 0.1))
    assert background.detect_shortcut(data.inputs(), data, logits, 0) is expected


def test_conflicting_examples_get_half_of_their_class_weight():
    labels, predictions = np.repeat([0, 1], 10_000), np.repeat([0, 1, 0], [9000, 9000, 2000])
    weights = background.balance_conflicts(balance_weights(labels), labels, np.eye(2)[predictions])
    np.testing.assert_allclose(np.bincount(2 * labels + predictions, weights), 0.25, rtol=0.01)


def test_fit_head_refuses_uncached_method_and_pooling_of_cnn():
    with pytest.raises(dj.UserError, match="supports erm, group_dro, dre_masked, got dre"):
        dj.fit_head(*make_tiny_cnn(), DATA, dj.dre())
    with pytest.raises(dj.UserError, match="requires a DINOv2"):
        dj.fit_head(*make_tiny_cnn(), DATA, dj.erm(), pooling="crop")


def test_erm_is_returned_if_masks_lower_validation_accuracy(backbone, monkeypatch):
    def fit_then_invert(*arguments):
        return (c._replace(logits=-c.logits) for c in fit_candidates(*arguments))

    fit_candidates = masked_head._fit_candidates
    monkeypatch.setattr(masked_head, "_fit_candidates", fit_then_invert)
    monkeypatch.setattr(background, "detect_shortcut", lambda *arguments: False)
    masked, erm = (
        dj.fit_head(backbone.model, backbone.variables, DATA, method, validation=DATA)
        for method in (dj.dre_masked(), dj.erm())
    )
    assert masked.selected == erm.selected
    np.testing.assert_array_equal(*(f.variables["params"]["fc"]["kernel"] for f in (masked, erm)))


@pytest.mark.slow
def test_frozen_masked_run_reopens_with_reported_predictions(
    dinov2_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(background, "detect_shortcut", lambda *arguments: True)
    settings = {**FROZEN, "model.weights": dinov2_directory, "eval.max_examples": 2}
    run_cli(
        "--config=demo:dre_masked", f"--workdir={tmp_path}", **settings, **{"eval.max_perturbed": 0}
    )
    results, test = read_results(tmp_path), DATA[DATA.domains == 3]
    assert results["selected"]["pooling"] == "crop"
    predictions = dj.predict(*dj.load(tmp_path), test).argmax(-1)
    assert np.mean(predictions == test.labels) == results["out_of_domain"]["accuracy"]
    assert "Training masks" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("method", ["dfr", "mixup"])
@pytest.mark.slow
def test_frozen_run_changes_only_head(dinov2_directory, backbone, tmp_path, method):
    settings = {**FROZEN, "model.weights": dinov2_directory}
    run_cli(f"--config=demo:{method}", f"--workdir={tmp_path}", **settings)
    initial, trained = backbone.variables["params"], dj.load(tmp_path)[1]["params"]
    np.testing.assert_array_equal(trained["embedding"]["kernel"], initial["embedding"]["kernel"])
    assert not np.allclose(trained["fc"]["kernel"], initial["fc"]["kernel"])


def test_fine_tuning_gets_automatic_masks_and_offsets(dinov2_directory, monkeypatch):
    monkeypatch.setattr(background, "detect_shortcut", lambda *arguments: True)
    batches = []

    def record_then_compute(model, variables, batch, *arguments):
        batches.append(batch)
        return dj.erm().loss(model, variables, batch, *arguments)

    method = dj.dre_masked()._replace(loss=record_then_compute)
    data = dataclasses.replace(DATA, read_masks=None)
    dj.fit(*make_tiny_cnn(), data, method, steps=1, mask_weights=dinov2_directory, progress=False)
    assert (batches[0].mask.shape, batches[0].logit_offset.shape) == ((64, 16, 16), (64, 6))
