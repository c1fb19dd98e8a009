"""Image data sets that tensorflow-datasets has prepared, read without TensorFlow."""

import bisect
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dre_jax.augmentation import host_crop
from dre_jax.core.errors import UserError, format_choices, lookup_choice
from dre_jax.data import names
from dre_jax.data.dataset import Dataset
from dre_jax.data.images import image_cache, image_dataset
from dre_jax.data.images.schema import StoredSchema, parse_schema


def _find_prepared_directory(root: Path, name: str) -> Path:
    """Returns the directory of `name[/config][:version]`, by default of its latest version."""
    name, _, version = name.partition(":")
    candidates = [path.parent for path in (root / name).glob(f"{version or '*'}/dataset_info.json")]
    if not candidates:
        prepared = {
            str(path.parent.parent.relative_to(root)) for path in root.glob("**/dataset_info.json")
        }
        raise UserError(
            f"The TFDS data set {name!r} is not prepared in {root} (prepared: "
            f"{format_choices(sorted(prepared)) or 'none'}). Run: tfds build {name} "
            f"--file_format=array_record --data_dir={root}"
        )
    return max(candidates, key=lambda path: [part.zfill(9) for part in path.name.split(".")])


def read_tfds(
    root: str,
    datasets: Sequence[str],
    size: int,
    *,
    splits: Sequence[str] = (),
    image_key: str = "image",
    label_key: str = "label",
    domain_key: str = "",
    augment: bool = True,
    flip: bool = True,
    schema: StoredSchema = None,
) -> Dataset:
    """Concatenates prepared data sets. Classes are matched between them by name.

    Args:
        root: The TFDS data directory.
        datasets: Names such as `"domainnet/sketch"`. Each is a domain, named by its builder
            config if they share a builder, unless `domain_key` names a domain feature.
        splits: By default, all of them.
    """
    import tensorflow_datasets as tfds

    if not datasets:
        raise UserError("data.datasets must be a comma-separated list of TFDS names, got ''.")
    has_one_builder = len({name.split("/")[0] for name in datasets}) == 1
    sources, identities, record_names, labels, domains = [], [], [], [], []
    for name in datasets:
        directory = _find_prepared_directory(Path(root).expanduser(), name)
        builder = tfds.builder_from_directory(directory)
        if builder.info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
            raise UserError(
                f"The TFDS data set {name!r} has file_format={builder.info.file_format}. Prepare "
                "it again with --file_format=array_record."
            )
        features = dict(builder.info.features.items())
        for key in filter(None, (image_key, label_key, domain_key)):
            lookup_choice("TFDS feature", key, features)
        identity = (
            "".join(map(image_cache.get_file_identity, sorted(directory.iterdir()))) + image_key
        )
        default_domain = name.split(":")[0].split("/")[-1] if has_one_builder else name

        def format_feature(record: Any, key: str, features: dict = features) -> str:
            if isinstance(features[key], tfds.features.ClassLabel):
                return features[key].int2str(int(record[key]))
            return record[key].decode() if isinstance(record[key], bytes) else str(record[key])

        for split in splits or builder.info.splits:
            lookup_choice("split", split, builder.info.splits)
            # The TFDS decoder returns palette indices as pixels, so request the encoded bytes.
            source = builder.as_data_source(split, decoders={image_key: tfds.decode.SkipDecoding()})
            for index, record in enumerate(source):
                if (
                    isinstance(features[label_key], tfds.features.ClassLabel)
                    and record[label_key] < 0
                ):
                    raise UserError(
                        f"The split {split!r} of {name} has no labels. Set data.splits."
                    )
                labels.append(format_feature(record, label_key))
                domains.append(format_feature(record, domain_key) if domain_key else default_domain)
                record_names.append(f"{name} {split} {index}")
            identities += [f"{identity} {split}"] + [""] * (len(source) - 1)
            sources.append(source)

    source_offsets = [0, *itertools.accumulate(map(len, sources))]

    def read_bytes(row: int) -> bytes:
        source_index = bisect.bisect_right(source_offsets, row) - 1
        return sources[source_index][int(row - source_offsets[source_index])][image_key]

    cache = image_cache.open_image_cache(
        read_bytes, identities, host_crop.compute_cached_side(size), parse_schema(schema)
    )
    encoded = names.encode_names(labels), names.encode_names(domains)
    return image_dataset.build_from_cache(
        cache, record_names, *encoded, size, augment=augment, flip=flip
    )
