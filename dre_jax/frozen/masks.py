"""Foreground masks for training: annotated, predicted from annotations, or from attention."""

import dataclasses
import functools
from typing import NamedTuple

import cv2
import numpy as np

from dre_jax.core import foreground
from dre_jax.core.errors import UserError, lookup_choice
from dre_jax.data.dataset import Dataset
from dre_jax.frozen import views
from dre_jax.frozen.feature_cache import FrozenBackbone, split_chunks
from dre_jax.models.factories import from_pretrained
from dre_jax.models.features import has_tokens

DEFAULT_MASK_WEIGHTS = "facebook/dinov2-small"

_MASK_HEAD_EXAMPLES = 512
_MASK_HEAD_RIDGE = 1e-2
_MIN_SIDE, _MAX_SIDE = 168, 224


def is_self_supervised(backbone: FrozenBackbone) -> bool:
    """Returns whether the backbone is a DINOv2, whose attention marks the salient object."""
    info = backbone.model.backbone
    return info is not None and getattr(info.module, "layer_scale", False)


class Segmenter(NamedTuple):
    """Scores the foreground of any image with a frozen ViT.

    Attributes:
        head: The weights of a linear head on the patch tokens, or `None` to use the attention.
    """

    backbone: FrozenBackbone
    head: np.ndarray | None = None

    def score(self, data: Dataset) -> np.ndarray:
        """Returns the foreground scores `[N, h, w]`."""
        if self.head is None:
            return self.backbone.encode(views.encode_images, data)["scores"]
        chunks = (self.backbone.encode(views.encode_tokens, chunk) for chunk in split_chunks(data))
        return np.concatenate([foreground.score_tokens(c["tokens"], self.head) for c in chunks])


def _fit_mask_head(backbone: FrozenBackbone, annotated: Dataset) -> np.ndarray:
    """Regresses the scores of the annotations on the patch tokens."""
    data = annotated.sample(_MASK_HEAD_EXAMPLES)
    assert data.read_masks is not None
    tokens = backbone.encode(views.encode_tokens, data)["tokens"]
    scores = np.asarray(foreground.score_masks(data.read_masks(data.rows), tokens.shape[1:3]))
    design = np.pad(tokens.reshape(scores.size, -1), ((0, 0), (0, 1)), constant_values=1)
    design = design.astype(np.float32)
    gram = (design.T @ design).astype(np.float64)
    gram += _MASK_HEAD_RIDGE * np.trace(gram) / len(gram) * np.eye(len(gram))
    return np.linalg.solve(gram, design.T @ scores.ravel()).astype(np.float32)


def _resize_images(data: Dataset) -> Dataset:
    """Returns RGB images of a size at which the mask backbone works well and is fast."""
    height, width, channels = data.example_shape
    side = min(max(height, width, _MIN_SIDE), _MAX_SIDE)
    if (height, width, channels) == (side, side, 3):
        return data

    def read(rows: np.ndarray) -> np.ndarray:
        images = np.stack([np.atleast_3d(cv2.resize(x, (side, side))) for x in data.read(rows)])
        return np.broadcast_to(images, (len(rows), side, side, 3))

    return dataclasses.replace(data, read=read)


class MaskSource:
    """The foregrounds of a training set. The mask backbone is loaded only if it is needed.

    Args:
        source: `"annotation"`, `"attention"`, or `"auto"` for the annotations, a mask head for the
            examples without one, and the attention if no example has one.
        backbone: The ViT that finds foregrounds, or the name of its weights.
    """

    def __init__(self, data: Dataset, source: str, backbone: FrozenBackbone | str) -> None:
        lookup_choice("mask_source", source, dict.fromkeys(("auto", "annotation", "attention")))
        if not (data.has_images and data.classes):
            raise UserError(
                "Training with masks requires images with class labels, got examples of shape "
                f"{data.example_shape} and labels of dtype {data.labels.dtype}."
            )
        self.data, self._source, self._backbone = data, source, backbone
        self.is_annotated = np.zeros(len(data), bool)
        if (read_masks := data.read_masks) and source != "attention":
            chunks = [read_masks(chunk.rows).any((1, 2)) for chunk in split_chunks(data)]
            self.is_annotated = np.concatenate(chunks)
        if source == "annotation" and not self.is_annotated.any():
            raise UserError("mask_source='annotation' requires a training example with a mask.")

    def prepare_images(self, data: Dataset) -> Dataset:
        """Returns `data` as the mask backbone sees it."""
        return _resize_images(data) if isinstance(self._backbone, str) else data

    @functools.cached_property
    def images(self) -> Dataset:
        """The training set as the mask backbone sees it."""
        return self.prepare_images(self.data)

    @functools.cached_property
    def segmenter(self) -> Segmenter:
        """The model of the foreground, fitted on the annotated training examples if any."""
        backbone = self._backbone
        if isinstance(backbone, str):
            model, variables = from_pretrained(backbone, num_classes=0)
            if not has_tokens(model):
                raise UserError(f"mask_weights must be a ViT such as DINOv2, got {backbone!r}.")
            backbone = FrozenBackbone(model, variables)
        if not self.is_annotated.any():
            return Segmenter(backbone)
        return Segmenter(backbone, _fit_mask_head(backbone, self.images[self.is_annotated]))

    @functools.cached_property
    def scores(self) -> np.ndarray:
        """The segmenter's scores of the training examples."""
        return self.segmenter.score(self.images)

    def attach_masks(self) -> Dataset:
        """Returns the training set with each example's annotation, or else its predicted mask."""
        data = self.data
        if self._source == "annotation" or self.is_annotated.all():
            return data
        scores, (height, width, _) = self.scores, data.example_shape
        indices_by_row = np.zeros(data.rows.max() + 1, np.int64)
        indices_by_row[data.rows] = np.arange(len(data))

        def read_masks(rows: np.ndarray) -> np.ndarray:
            indices = indices_by_row[rows]
            masks = np.stack([cv2.resize(s, (width, height)) for s in scores[indices]]) > 1
            if data.read_masks and (has_annotation := self.is_annotated[indices]).any():
                masks[has_annotation] = data.read_masks(rows[has_annotation])
            return masks

        return dataclasses.replace(data, read_masks=read_masks)
