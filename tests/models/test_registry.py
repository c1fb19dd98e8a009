import json
import shutil

import jax
import numpy as np
import pytest
from reference import inputs

import dre_jax as dj
from dre_jax.models import registry

IMAGE_OPTIONS = {"example_shape": (32, 32, 3), "num_outputs": 4}


@pytest.mark.parametrize(
    ("name", "weights", "expected"),
    [
        ("resnet18", "auto", "timm/resnet18.tv_in1k"),
        ("auto", "auto", "timm/resnet50.tv_in1k"),
        ("mlp", "auto", ""),
        ("vit", "", ""),
    ],
)
def test_resolve_weights(name, weights, expected):
    assert registry.resolve_weights(name, weights) == expected


@pytest.mark.parametrize("name", ["dinov2", "timm_resnet", "convnext"])
def test_stored_architecture_rebuilds_model_without_files(get_checkpoint_directory, tmp_path, name):
    weights = str(shutil.copytree(get_checkpoint_directory(name), tmp_path / "weights"))
    architecture = json.loads(json.dumps(registry.resolve_architecture("auto", weights)))
    options = {"weights": weights, "architecture": architecture, **IMAGE_OPTIONS}
    model, variables = registry.build_model("auto", **options)
    shutil.rmtree(weights)
    rebuilt_model, placeholders = registry.build_model("auto", load_weights=False, **options)
    assert rebuilt_model == model
    assert jax.tree.map(np.shape, placeholders) == jax.tree.map(np.shape, variables)


def test_keep_head_returns_stored_outputs(get_checkpoint_directory, load_tiny_model):
    weights, x = str(get_checkpoint_directory("vit")), inputs.pattern(32, 32)
    built = registry.build_model("auto", weights=weights, keep_head=True, **IMAGE_OPTIONS)
    np.testing.assert_array_equal(dj.predict(*built, x), dj.predict(*load_tiny_model("vit"), x))


def test_keep_head_requires_stored_head(get_checkpoint_directory):
    weights = str(get_checkpoint_directory("clip"))
    with pytest.raises(dj.UserError, match="has no classification head"):
        registry.build_model("auto", weights=weights, keep_head=True, **IMAGE_OPTIONS)


def test_other_backbones_weights_error_suggests_auto(get_checkpoint_directory):
    with pytest.raises(dj.UserError, match=r"Set model\.name=auto"):
        registry.resolve_architecture("resnet50", str(get_checkpoint_directory("dinov2")))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("alexnet", {}, "Choose from: resnet18, "),
        ("mlp", {}, r"does not take inputs of the shape \(32, 32, 3\)"),
        ("small_cnn", {"weights": "some/name"}, "has no pretrained weights"),
        ("small_cnn", {"dropout": 1.0}, r"model\.dropout must be in \[0, 1\), got 1\.0"),
        ("small_cnn", {"batch_norm": "off"}, r"Unknown model\.batch_norm 'off'"),
        ("auto", {}, r"requires model\.weights"),
    ],
)
def test_invalid_option_is_rejected(name, options, message):
    with pytest.raises(dj.UserError, match=message):
        registry.build_model(name, **{"weights": "", **IMAGE_OPTIONS, **options})
