import re

import jax
import numpy as np
import pytest
import safetensors.numpy
from reference import checkpoints

import dre_jax as dj
from dre_jax.models.weights import checkpoint, exports

DESCRIPTIONS = checkpoints.get_descriptions()
OMITTED_TENSORS = re.compile(
    r"text_|logit_|pooler\.|transformer\.|ln_final|token_embedding|positional_embedding"
)


def assert_variables_equal(actual, expected):
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


@pytest.mark.parametrize("name", DESCRIPTIONS)
def test_export_restores_original_tensors(load_tiny_model, name):
    model, variables = load_tiny_model(name)
    exported = safetensors.numpy.load(exports.serialize_variables(variables, [], {}, model=model))
    original = checkpoints.generate_tensors(DESCRIPTIONS[name])
    expected = {key: x for key, x in original.items() if not OMITTED_TENSORS.match(key)}
    assert exported.keys() == expected.keys()
    for key in expected:
        np.testing.assert_array_equal(exported[key], expected[key], strict=True)


@pytest.mark.parametrize("name", ["dinov2_swiglu", "clip", "siglip", "open_clip", "resnet_basic"])
def test_export_with_new_head_loads_as_pretrained(load_tiny_model, tmp_path, name):
    model, variables = load_tiny_model(name, num_classes=3)
    dj.export(tmp_path / "model.safetensors", variables, model=model)
    loaded_model, loaded_variables = dj.models.from_pretrained(tmp_path)
    assert loaded_model == model
    assert_variables_equal(loaded_variables, variables)


@pytest.mark.parametrize("pass_model", [False, True])
def test_deserialize_inverts_serialize(load_tiny_model, pass_model):
    model, variables = load_tiny_model("timm_vit")
    content = exports.serialize_variables(variables, [], {}, model=model if pass_model else None)
    assert_variables_equal(exports.deserialize_variables(content, variables, "file"), variables)


def test_resnet_export_without_model_is_torchvision_state_dict(tmp_path):
    weights, path = "timm/resnet18.tv_in1k", tmp_path / "model.safetensors"
    _, variables = dj.models.resnet18(weights=weights)
    dj.export(path, variables, ["a", "b"], size=224)
    original = checkpoint.open_checkpoint(weights).read_tensors()
    exported = safetensors.numpy.load_file(path)
    for name in [name for name in original if "num_batches" not in name]:
        np.testing.assert_array_equal(exported[name], original[name])
    assert exports.read_exported_classes(str(path)) == ["a", "b"]
    assert_variables_equal(dj.models.resnet18(weights=str(path))[1], variables)


def test_resnet_export_of_format_1_deserializes(load_tiny_model):
    tensors = checkpoints.generate_tensors(DESCRIPTIONS["timm_resnet"])
    content = safetensors.numpy.save(tensors, {"dre_jax_format": "1"})
    _, variables = load_tiny_model("timm_resnet")
    assert_variables_equal(exports.deserialize_variables(content, variables, "file"), variables)


def test_export_without_architecture_error_names_model_argument(load_tiny_model, tmp_path):
    dj.export(tmp_path / "model.safetensors", load_tiny_model("vit")[1])
    with pytest.raises(dj.UserError, match=r"declare no architecture.*model=model"):
        dj.models.from_pretrained(tmp_path)


def test_truncated_export_error_names_source(load_tiny_model):
    _, variables = load_tiny_model("vit")
    content = exports.serialize_variables(variables, [], {})
    with pytest.raises(dj.UserError, match=r"^run/model\.safetensors is truncated[^\n]*$"):
        exports.deserialize_variables(content[:-9], variables, "run/model.safetensors")
