import json

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from reference import checkpoints, inputs

import dre_jax as dj
from dre_jax.models import registry
from dre_jax.models.weights import checkpoint, exports


@pytest.fixture
def write_variant(tmp_path):
    """Writes a tiny checkpoint whose tensors and JSON files are modified."""

    def write(name, tensors_fn=dict, config=(), preprocessor=()):
        description = checkpoints.get_descriptions()[name]
        description["files"]["config.json"].update(config)
        description["files"].get("preprocessor_config.json", {}).update(preprocessor)
        tensors = tensors_fn(checkpoints.generate_tensors(description))
        return checkpoints.write_checkpoint(tmp_path / name, description, tensors)

    return write


@pytest.fixture(scope="module")
def resnet18_tensors():
    return checkpoint.open_checkpoint("timm/resnet18.tv_in1k").read_tensors()


def assert_variables_equal(actual, expected):
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def rename_tensors(old, new):
    return lambda tensors: {name.replace(old, new, 1): x for name, x in tensors.items()}


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.module."])
def test_wrapper_prefix_is_removed(write_variant, load_tiny_model, prefix):
    _, variables = dj.models.from_pretrained(write_variant("dinov2", rename_tensors("", prefix)))
    assert_variables_equal(variables, load_tiny_model("dinov2")[1])


def test_sequential_head_loads_from_file_without_config(tmp_path, resnet18_tensors):
    tensors = {name: x for name, x in resnet18_tensors.items() if not name.startswith("fc.")}
    head = {"fc.1.weight": np.ones((2, 512), np.float32), "fc.1.bias": np.float32([3, 4])}
    safetensors.numpy.save_file(tensors | head, tmp_path / "weights.safetensors")
    _, variables = dj.models.resnet18(weights=str(tmp_path / "weights.safetensors"))
    np.testing.assert_array_equal(variables["params"]["fc"]["bias"], [3, 4])


def test_multilayer_head_loads_only_with_new_head(write_variant):
    def add_head_layer(tensors):
        return rename_tensors("fc.", "fc.0.")(tensors) | {"fc.2.weight": np.ones((2, 6))}

    directory = write_variant("timm_resnet", add_head_layer)
    with pytest.raises(dj.UserError, match=r"unused tensors: fc\.0\.bias, fc\.0\.weight, fc\.2"):
        dj.models.from_pretrained(directory)
    assert dj.models.from_pretrained(directory, 3)[1]["params"]["fc"]["bias"].shape == (3,)


@pytest.mark.parametrize(
    ("tensors_fn", "message"),
    [
        (lambda tensors: tensors | {"gate.weight": np.ones(1)}, r"unused tensors: gate\.weight"),
        (rename_tensors("bn1.bias", "bn1.offset"), r"missing tensors: bn1\.bias"),
        (lambda tensors: tensors | {"bn1.bias": np.ones(1)}, r"bn1\.bias is \(1,\) instead of"),
    ],
)
def test_mismatched_tensor_is_named(write_variant, tensors_fn, message):
    with pytest.raises(dj.UserError, match=message):
        dj.models.from_pretrained(write_variant("timm_resnet", tensors_fn))


def test_surplus_vit_blocks_are_rejected(get_checkpoint_directory):
    with pytest.raises(dj.UserError, match=r"unused tensors: vit\.encoder\.layer\.1\."):
        dj.models.vit(weights=get_checkpoint_directory("vit"), width=16, depth=1)


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("timm_resnet", {"architecture": "resnetblur50"}, "architecture 'resnetblur50'"),
        ("timm_resnet", {"model_args": {"act_layer": "silu"}}, r"model_args \['act_layer'\]"),
        ("timm_vit", {"global_pool": "avg"}, "global_pool='avg'"),
        ("resnet", {"downsample_in_bottleneck": True}, "downsample_in_bottleneck=True"),
        ("vit", {"hidden_act": "mish"}, "hidden_act.*'mish'"),
        ("vit", {"model_type": "swin"}, "architecture 'swin'"),
    ],
)
def test_unsupported_architecture_is_rejected(write_variant, name, config, message):
    with pytest.raises(dj.UserError, match=message):
        dj.models.from_pretrained(write_variant(name, config=config))


def test_named_resnet_rejects_other_architecture_with_equal_tensors(tmp_path):
    (tmp_path / "config.json").write_text('{"architecture": "resnetaa50"}')
    with pytest.raises(dj.UserError, match="architecture 'resnetaa50'"):
        dj.models.resnet50(weights=str(tmp_path))


def test_named_resnet_applies_declared_normalization(tmp_path, resnet18_tensors):
    config = {"architecture": "resnet18", "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3}}
    checkpoints.write_checkpoint(tmp_path, {"files": {"config.json": config}}, resnet18_tensors)
    normalized = (inputs.pattern(64, 80) - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    model, variables = dj.models.resnet18(weights=str(tmp_path))
    logits, _ = jax.jit(model.apply)(variables, 0.5 + 0.5 * normalized)
    np.testing.assert_allclose(logits, inputs.stored()["logits_resnet18"], atol=1e-3)


@pytest.mark.parametrize(
    ("preprocessor", "expected_mean", "expected_std"),
    [
        ({"do_normalize": False}, 0, 1),
        ({"image_mean": 0.25, "image_std": 2}, 0.25, 2),
        ({"do_rescale": False, "image_mean": [51] * 3, "image_std": [102] * 3}, 0.2, 0.4),
    ],
)
def test_preprocessor_options_set_normalization(
    write_variant, preprocessor, expected_mean, expected_std
):
    directory = write_variant("vit", preprocessor=preprocessor)
    config = registry.resolve_architecture("auto", str(directory))["config"]
    assert config["mean"] + config["std"] == pytest.approx([expected_mean] * 3 + [expected_std] * 3)


def test_sharded_directory_loads(write_variant, load_tiny_model):
    directory = write_variant("vit")
    tensors = safetensors.numpy.load_file(directory / "model.safetensors")
    (directory / "model.safetensors").unlink()
    weight_map = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(weight_map.values()):
        shard_tensors = {name: x for name, x in tensors.items() if weight_map[name] == shard}
        safetensors.numpy.save_file(shard_tensors, directory / shard)
    (directory / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    assert_variables_equal(dj.models.from_pretrained(directory)[1], load_tiny_model("vit")[1])


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_tensors_load_as_float32(write_variant, load_tiny_model, dtype):
    directory = write_variant(
        "vit", lambda tensors: {k: x.astype(dtype) for k, x in tensors.items()}
    )
    actual = dj.models.from_pretrained(directory)[1]["params"]["fc"]["kernel"]
    expected = np.asarray(load_tiny_model("vit")[1]["params"]["fc"]["kernel"]).astype(dtype)
    np.testing.assert_array_equal(actual, expected.astype(np.float32), strict=True)


def test_weights_file_uses_config_of_its_directory(get_checkpoint_directory, load_tiny_model):
    model, _ = dj.models.from_pretrained(get_checkpoint_directory("vit") / "model.safetensors")
    assert model == load_tiny_model("vit")[0]


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_truncated_file_error_is_one_line_with_path(write_variant, name):
    path = write_variant("vit") / name
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(dj.UserError, match=rf"^{path} is [^\n]*$"):
        dj.models.from_pretrained(path.parent)


def test_pickle_is_rejected(tmp_path):
    (tmp_path / "model.pt").write_bytes(b"\x80\x04K\x01.")
    with pytest.raises(dj.UserError, match="pickles are not loaded"):
        dj.models.resnet18(weights=str(tmp_path / "model.pt"))


@pytest.mark.parametrize("name", ["missing", "missing.safetensors", ""])
def test_missing_local_weights_error_names_path(tmp_path, name):
    with pytest.raises(dj.UserError, match=rf"{tmp_path / name}\S* does not exist"):
        dj.models.from_pretrained(tmp_path / name)


def test_offline_error_names_offline_mode(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(dj.UserError, match=r"offline mode is on\. Unset HF_HUB_OFFLINE"):
        dj.models.from_pretrained("timm/resnet18.tv_in1k")


def test_cached_weights_load_offline(resnet18_tensors, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    tensors = checkpoint.open_checkpoint("timm/resnet18.tv_in1k").read_tensors()
    assert tensors.keys() == resnet18_tensors.keys()


@pytest.mark.parametrize(
    ("labels", "expected"),
    [({"1": "ant", "0": "bee"}, ["bee", "ant"]), ({"0": "LABEL_0", "1": "LABEL_1"}, None)],
)
def test_class_names_are_read_from_model_directory(write_variant, labels, expected):
    directory = write_variant("vit", config={"id2label": labels})
    assert exports.read_exported_classes(str(directory)) == expected
