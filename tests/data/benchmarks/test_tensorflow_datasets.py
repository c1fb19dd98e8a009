import io

import numpy as np
import pytest
from helpers import make_image, run_cli

import dre_jax as dj
from dre_jax.data.benchmarks.tensorflow_datasets import read_tfds


@pytest.fixture(scope="module")
def tfds_root(tmp_path_factory):
    """Two builder configs with different class orders, with palette images."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import visibility
    from tensorflow_datasets.core.utils import gcs_utils

    class Pets(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")
        BUILDER_CONFIGS = (
            tfds.core.BuilderConfig(name="real"),
            tfds.core.BuilderConfig(name="sketch"),
        )

        def _info(self):
            classes = ["cat", "dog"] if self.builder_config.name == "real" else ["dog", "cat"]
            features = {
                "image": tfds.features.Image(),
                "label": tfds.features.ClassLabel(names=classes),
                "site": tfds.features.Text(),
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for n in range(12):
                file = io.BytesIO()
                image = make_image([n, len(self.builder_config.name)])
                image.paste(["red", "blue"][n % 2], (0, 0, 12, 12))
                image.quantize().save(file, "png")
                yield (
                    n,
                    {
                        "image": file.getvalue(),
                        "label": ["cat", "dog"][n % 2],
                        "site": "xyz"[n % 3],
                    },
                )

    root = tmp_path_factory.mktemp("tfds")
    with (
        pytest.MonkeyPatch.context() as patch,
        visibility.set_availables_tmp([visibility.DatasetType.TFDS_PUBLIC]),
    ):
        patch.setattr(gcs_utils, "_is_gcs_disabled", True)
        for name in ("real", "sketch"):
            builder = Pets(data_dir=root, config=name, file_format="array_record")
            builder.download_and_prepare(
                download_config=tfds.download.DownloadConfig(try_download_gcs=False)
            )
        yield root


def test_builder_configs_become_domains(tfds_root):
    data = read_tfds(tfds_root, ["pets/real", "pets/sketch"], 16)
    assert data.domain_names == ("real", "sketch")
    assert len(data) == 24


def test_classes_match_by_name_and_palette_images_decode(tfds_root):
    data = read_tfds(tfds_root, ["pets/real", "pets/sketch"], 16)
    assert data.classes == ("cat", "dog")
    class_colors = np.array([[255, 0, 0], [0, 0, 255]])
    np.testing.assert_array_equal(data.inputs()[:, 2, 2], class_colors[data.labels])


def test_domain_key_selects_domain_feature(tfds_root):
    assert read_tfds(tfds_root, ["pets/real"], 16, domain_key="site").domain_names == (
        "x",
        "y",
        "z",
    )


def test_tfds_config_holds_out_last_dataset(tfds_root):
    settings = {"data.root": tfds_root, "data.datasets": "pets/real,pets/sketch"}
    assert "12 held out in sketch" in run_cli("check", "--config=tfds", **settings)


def test_unprepared_dataset_error_lists_prepared_datasets(tfds_root):
    with pytest.raises(dj.UserError, match="prepared: pets/real, pets/sketch"):
        read_tfds(tfds_root, ["pets/paint"], 16)
