"""A labeled data set from one or more domains."""

import dataclasses
import hashlib
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dre_jax.checks import inputs as input_checks
from dre_jax.checks.inputs import to_model_input
from dre_jax.core.errors import UserError, format_choices
from dre_jax.data.names import canonicalize, parse_split_name

UNIFORMS_PER_EXAMPLE = 5
"""The number of uniform samples that determine the augmentation of one example."""

SPLIT_NAMES = ("train", "validation", "test")

Reader = Callable[[np.ndarray], np.ndarray]
TrainingReader = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
MaskTransform = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def hash_arrays(*arrays: np.ndarray) -> str:
    """Returns a short hexadecimal digest of the arrays' bytes."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


def encode_values(values: ArrayLike) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns the index of each value among the sorted distinct values, and their names."""
    names, indices = np.unique(np.asarray(values), return_inverse=True)
    return indices.astype(np.int32), tuple(str(name) for name in names)


def _encode_labels(y: ArrayLike, has_classes: bool) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns class indices and their names, or regression targets and no names."""
    labels = np.asarray(y)
    if labels.dtype == object:  # Pandas stores strings, and numbers of mixed types, as objects.
        values = labels.tolist()
        if missing_count := sum(
            not isinstance(v, str | bytes | numbers.Real | np.bool_) or v != v for v in values
        ):
            raise UserError(f"y must have a label for each example, got {missing_count} missing.")
        labels = np.array(values)
    if labels.dtype.kind not in "iubf":
        return encode_values(labels.astype(str) if labels.dtype.kind == "S" else labels)
    if labels.dtype.kind == "f":
        labels = to_model_input(labels, "y").copy()
        if not has_classes:
            return labels, ()
        if (fractional := labels[labels % 1 != 0]).size:
            raise UserError(f"With classes, y must hold names or indices, got {fractional[0]}.")
    # Integers index the model's outputs, so they are kept even if some never occur.
    labels = labels.astype(np.int32)
    if labels.min() < 0:
        raise UserError(f"Class indices in y must be non-negative, got {labels.min()}.")
    return labels, tuple(map(str, range(labels.max() + 1)))


def _encode_splits(splits: ArrayLike) -> np.ndarray:
    """Returns the index of each name in `SPLIT_NAMES`, or -1 for an empty name."""
    indices, split_names = encode_values(np.asarray(splits, str))
    codes = [parse_split_name(name) if name.strip() else -1 for name in split_names]
    if None in codes:
        raise UserError(
            f"splits must hold the names {format_choices(SPLIT_NAMES)} or '', "
            f"got {split_names[codes.index(None)]!r}."
        )
    return np.array(codes, np.int32)[indices]


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """A value for `Dataset.augmented` that also declares its effect on masks.

    Attributes:
        make_reader: Maps a training set to its reader `(indices, uniform_samples) -> (x, y)`.
        transform_masks: `(masks, rows, uniform_samples) -> masks` applies the reader's geometric
            transform to the masks of the source's `rows`. `None` if the reader moves no pixel.
    """

    make_reader: "Callable[[Dataset], TrainingReader]"
    transform_masks: MaskTransform | None = None

    def __call__(self, train: "Dataset") -> TrainingReader:
        return self.make_reader(train)


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Examples that are read on demand. `data[indices]` is a view of a subset.

    Attributes:
        rows: Each example's row in the source. `read` and `read_masks` take these.
        labels: Class indices, or float targets.
        domains: Indices into `domain_names`.
        classes: The class names; empty for regression.
        read: Returns the inputs of the given rows.
        augmented: Maps a training set to its reader `(indices, uniform_samples) -> (x, y)`.
        jitter_colour: Whether training also applies color jitter, on the device.
        read_masks: Returns the ground-truth masks of the given rows; all false for a row without
            one.
        groups: Group ids. A split never separates examples that have the same id.
        names: The display name of each row of the source, such as its path.
        digests: A hash of each row of the source, which is equal for duplicate images.
        features: The names along the last axis of a table or grid.
        target_scale: The size of one unit of a regression label, in the original units.
        fingerprint: A hash that changes when the data does.
        notes: Warnings about problems in the source that the reader handled.
        counts: The number of items of the source that had each of those problems.
        subgroups: Each example's index into `subgroup_names`. Subgroups do not affect splits.
        subgroup_names: The subgroup names; empty if there are no subgroups.
        splits: Each example's declared split, as an index into `SPLIT_NAMES`, or -1 for none.
        schema: The reader's decisions about the source, such as its intensity scale, as JSON.
    """

    rows: np.ndarray
    labels: np.ndarray
    domains: np.ndarray
    classes: tuple[str, ...]
    domain_names: tuple[str, ...]
    read: Reader
    augmented: "Callable[[Dataset], TrainingReader] | None" = None
    jitter_colour: bool = False
    read_masks: Reader | None = None
    groups: np.ndarray | None = None
    names: Sequence[str] | None = None
    digests: np.ndarray | None = None
    features: tuple[str, ...] = ()
    target_scale: float = 1.0
    fingerprint: str = ""
    notes: tuple[str, ...] = ()
    counts: Mapping[str, int] = dataclasses.field(default_factory=dict)
    subgroups: np.ndarray | None = None
    subgroup_names: tuple[str, ...] = ()
    splits: np.ndarray | None = None
    schema: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: np.ndarray | slice) -> Self:
        return dataclasses.replace(
            self,
            rows=self.rows[indices],
            labels=self.labels[indices],
            domains=self.domains[indices],
            groups=None if self.groups is None else self.groups[indices],
            subgroups=None if self.subgroups is None else self.subgroups[indices],
            splits=None if self.splits is None else self.splits[indices],
        )

    def inputs(self, indices: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Returns the inputs, without augmentation."""
        return self.read(self.rows[indices])

    def name(self, index: int) -> str:
        """Returns the display name of one example."""
        row = self.rows[index]
        return f"example {row}" if self.names is None else self.names[row]

    @property
    def example_shape(self) -> tuple[int, ...]:
        return self.inputs(slice(1)).shape[1:]

    @property
    def has_images(self) -> bool:
        """Whether the inputs are grayscale or RGB images, and not rows or patches of features."""
        shape = self.example_shape
        return len(shape) == 3 and shape[-1] in (1, 3) and not self.features

    @property
    def has_index_classes(self) -> bool:
        """Whether the name of each class is its index, as for integer labels."""
        return self.classes == tuple(map(str, range(len(self.classes))))

    @property
    def identity(self) -> str:
        """A hash that differs between sources, and between views of one source."""
        return self.fingerprint + hash_arrays(self.rows)

    def sample(self, count: int, seed: int = 0) -> Self:
        """Returns up to `count` random examples. A smaller sample is a prefix of a larger one."""
        return self[np.random.default_rng(seed).permutation(len(self))[:count]]

    def with_classes(self, classes: Sequence[str]) -> Self:
        """Returns the same examples with labels that index `classes`.

        Classes are matched by name. Integer labels that are not among the names keep their index.
        """
        classes = tuple(map(str, classes))
        if classes == self.classes:
            return self
        if len(set(classes)) < len(classes):
            raise UserError(f"classes must be distinct, got {format_choices(classes)}.")
        by_key = {canonicalize(name): index for index, name in enumerate(classes)}
        by_name = {name: index for index, name in enumerate(classes)}
        indices = np.array([by_name.get(n, by_key.get(canonicalize(n), -1)) for n in self.classes])
        if self.has_index_classes and (indices < 0).any() and len(indices) <= len(classes):
            return dataclasses.replace(self, classes=classes)
        labels = indices[self.labels].astype(np.int32)
        if (unknown := np.unique(self.labels[labels < 0])).size:
            raise UserError(
                f"The labels {format_choices(self.classes[index] for index in unknown)} are not "
                f"among the classes {format_choices(classes)}. All data sets of a model must have "
                "the same classes; pass them as the classes argument of the Dataset constructor."
            )
        return dataclasses.replace(self, labels=labels, classes=classes)

    @classmethod
    def from_arrays(
        cls,
        x: ArrayLike,
        y: ArrayLike,
        domain: ArrayLike | None = None,
        *,
        masks: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        subgroups: ArrayLike | None = None,
        classes: Sequence[str] | None = None,
        splits: ArrayLike | None = None,
    ) -> Self:
        """Wraps arrays in memory. They are not augmented.

        Example:
            >>> data = dj.Dataset.from_arrays(np.zeros((3, 5)), ["b", "a", "b"], [7, 7, 9])
            >>> data.classes, data.domain_names
            (('a', 'b'), ('7', '9'))

        Args:
            x: Channels last. Images are `uint8`, or floats in [0, 1].
            y: Integers or strings for classes, floats for regression.
            domain: The domain of each example. By default, all examples have the same one.
            masks: Boolean foreground masks, with one value per pixel.
            groups: Ids of the bursts or patients that a split must not separate.
            subgroups: The subgroup of each example, as integers or strings.
            classes: The names of the model's outputs, in order. `y` holds these names, or indices
                into them. By default, the sorted distinct strings of `y`.
            splits: The split of each example: `"train"`, `"validation"`, `"test"`, or `""` to
                let `split` assign it.
        """
        inputs = to_model_input(x)
        input_checks.check_batch_rank(inputs)
        data = cls.from_reader(
            inputs.__getitem__,
            len(inputs),
            y,
            domain,
            groups,
            subgroups,
            classes=classes,
            splits=splits,
        )
        mask_array = None if masks is None else np.asarray(masks, bool)
        mask_shape = inputs.shape[: max(inputs.ndim - 1, 2)]
        if mask_array is not None and mask_array.shape != mask_shape:
            raise UserError(
                f"masks must have shape {mask_shape} for x of shape {inputs.shape}, "
                f"got {mask_array.shape}."
            )
        return dataclasses.replace(
            data,
            read=inputs.__getitem__,
            read_masks=None if mask_array is None else mask_array.__getitem__,
            fingerprint=hash_arrays(inputs, *data._get_annotations()),
        )

    @classmethod
    def from_source(
        cls,
        source: Any,
        *,
        x: str = "image",
        y: str = "label",
        domain: str | None = None,
        classes: Sequence[str] | None = None,
        splits: str | ArrayLike | None = None,
    ) -> Self:
        """Wraps a Grain source, or any sequence of dicts with the keys `x`, `y` and `domain`.

        The labels are read immediately, and the inputs on demand. `classes` and `splits` are as
        in `from_arrays`; `splits` may also be a key of the records.
        """
        keys = {"y": y, "domain": domain, "splits": splits if isinstance(splits, str) else None}
        columns: dict[str, Any] = {name: [] for name, key in keys.items() if key}
        for row in range(len(source)):
            record = source[row]
            for name, column in columns.items():
                column.append(record[keys[name]])

        def read_inputs(rows: np.ndarray) -> np.ndarray:
            return to_model_input([source[int(row)][x] for row in rows])

        columns.setdefault("splits", splits)
        return cls.from_reader(read_inputs, len(source), classes=classes, **columns)

    @classmethod
    def from_reader(
        cls,
        read: Reader,
        count: int,
        y: ArrayLike,
        domain: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        subgroups: ArrayLike | None = None,
        *,
        classes: Sequence[str] | None = None,
        splits: ArrayLike | None = None,
    ) -> Self:
        """Wraps a function from row indices to inputs. See `from_arrays` for the arguments."""
        if count < 1:
            raise UserError(f"A data set requires at least one example, got count={count}.")
        annotations = {
            "y": y,
            "domain": domain,
            "groups": groups,
            "subgroups": subgroups,
            "splits": splits,
        }
        for name, values in annotations.items():
            if values is not None and np.shape(values) != (count,):
                raise UserError(f"{name} must have shape ({count},), got {np.shape(values)}.")

        def read_inputs(rows: np.ndarray) -> np.ndarray:
            return to_model_input(read(rows))

        sample = read_inputs(input_checks.choose_sample_indices(count))
        input_checks.check_batch_rank(sample)
        input_checks.check_layout(sample)
        input_checks.check_pixel_scale(sample)
        labels, label_names = _encode_labels(y, classes is not None)
        domains, domain_names = encode_values(np.full(count, "all") if domain is None else domain)
        subgroup_indices, subgroup_names = (
            (None, ()) if subgroups is None else encode_values(subgroups)
        )
        data = cls(
            np.arange(count),
            labels,
            domains,
            label_names,
            domain_names,
            read_inputs,
            groups=None if groups is None else np.unique(groups, return_inverse=True)[1],
            subgroups=subgroup_indices,
            subgroup_names=subgroup_names,
            splits=None if splits is None else _encode_splits(splits),
        )
        if classes is not None:
            data = data.with_classes(classes)
        return dataclasses.replace(data, fingerprint=hash_arrays(*data._get_annotations()))

    def _get_annotations(self) -> list[np.ndarray]:
        """Returns the per-example arrays that a fingerprint covers, apart from the inputs."""
        annotations = (self.labels, self.domains, self.subgroups, self.splits)
        return [array for array in annotations if array is not None]
