"""The input of a linear head, computed from the cache as the finished model computes it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dre_jax.core.types import Model, PyTree, Variables
from dre_jax.data.dataset import Dataset
from dre_jax.frozen import views
from dre_jax.frozen.feature_cache import (
    FrozenBackbone,
    ViewFn,
    combine_hashes,
    hash_inputs,
    hash_rows,
    split_chunks,
)
from dre_jax.frozen.linear_head import LinearHead
from dre_jax.frozen.masks import Segmenter
from dre_jax.models.object_centric import make_object_centric

POOLINGS = ("backbone", "foreground", "crop")


def _choose_donors(input_hashes: np.ndarray) -> np.ndarray:
    """Returns each example's successor in the order of the hashes, which is a random partner.

    Many pairs stay the same when another seed or held-out domain removes some examples, so their
    cached features are reused.
    """
    order = np.argsort(input_hashes)
    donors = np.empty_like(order)
    donors[order] = np.roll(order, -1)
    return donors


class Encoder(NamedTuple):
    """A frozen backbone and the way in which it pools.

    Attributes:
        pooling: `"backbone"` for the backbone's own pooling, `"foreground"` to append the mean
            token of the foreground, or `"crop"` to do so on a crop to the foreground.
        mask_head: What finds the foreground in place of the backbone's attention.
    """

    backbone: FrozenBackbone
    pooling: str = "backbone"
    mask_head: np.ndarray | None = None

    def _choose_view(self, data: Dataset) -> tuple[ViewFn, tuple[np.ndarray, ...]]:
        if self.pooling == "backbone" or (self.pooling == "foreground" and self.mask_head is None):
            return views.encode_images, ()
        view_fn = views.encode_crops if self.pooling == "crop" else views.encode_foregrounds
        return view_fn, (Segmenter(self.backbone, self.mask_head).score(data),)

    def _concatenate(self, outputs: dict[str, np.ndarray]) -> np.ndarray:
        if self.pooling == "backbone":
            return outputs["features"]
        return np.concatenate([outputs["features"], outputs["foreground"]], -1)

    def encode(self, data: Dataset) -> np.ndarray:
        """Returns the features `[N, D]`."""
        view_fn, arguments = self._choose_view(data)
        return self._concatenate(self.backbone.encode(view_fn, data, *arguments))

    def encode_counterfactuals(self, data: Dataset, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the indices of up to `count` masked examples, and their features on the
        backgrounds of other masked examples."""
        read_masks = data.read_masks
        assert read_masks is not None
        packed_masks = (np.packbits(read_masks(chunk.rows), -1) for chunk in split_chunks(data))
        summaries = [(hash_rows(masks), masks.any((1, 2))) for masks in packed_masks]
        mask_hashes, has_mask = map(np.concatenate, zip(*summaries, strict=True))
        candidates = np.flatnonzero(has_mask)
        input_hashes = hash_inputs(data)[candidates]
        selected = np.argsort(input_hashes)[:count]
        indices, donors = candidates[selected], candidates[_choose_donors(input_hashes)[selected]]
        view_fn, arguments = self._choose_view(data)
        arguments = tuple(array[indices] for array in arguments)
        hashes = combine_hashes(hash_inputs(data), mask_hashes)
        keys = combine_hashes(hashes[indices], hashes[donors], *map(hash_rows, arguments))

        def read_pairs(rows: np.ndarray) -> tuple:
            pair = [
                (data.inputs(i), read_masks(data.rows[i])) for i in (indices[rows], donors[rows])
            ]
            return *pair[0], *pair[1], *(array[rows] for array in arguments)

        outputs = self.backbone.compute(views.make_counterfactual_view(view_fn), keys, read_pairs)
        return indices, self._concatenate(outputs)

    def attach_head(self, head: LinearHead) -> tuple[Model, Variables]:
        """Returns the model that computes `head.apply(self.encode(x))` from images."""
        model, variables = self.backbone.model, self.backbone.variables
        heads: dict[str | None, PyTree] = {model.head: head._asdict()}
        if self.pooling != "backbone":
            has_mask_head = self.mask_head is not None
            model, variables = make_object_centric(model, variables, self.pooling, has_mask_head)
            heads |= {"mask_head": self.mask_head} if has_mask_head else {}
        heads = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), heads)
        return model, {**variables, "params": {**variables["params"], **heads}}
