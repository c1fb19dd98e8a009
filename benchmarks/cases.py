"""The benchmark cases, in descending order of importance."""

from typing import NamedTuple


class BenchmarkCase(NamedTuple):
    """A workload that both `jax_workloads.py` and `torch_workloads.py` define.

    Attributes:
        workload: A key of their `BUILDERS`.
        settings: Keyword arguments of the builder.
        peer_overrides: Settings that differ for the peer; `None` removes a setting.
        flop_ratio: Our FLOP count divided by the peer's. 0 disables profiling.
        repeats: The number of timed calls. 0 selects the value of `--repeats`.
    """

    workload: str
    settings: dict
    peer_overrides: dict = {}  # noqa: RUF012
    flop_ratio: float = 0.0
    repeats: int = 0


def make_sizes(depth: int, batch_size: int, image_size: int) -> dict:
    return {"depth": depth, "batch_size": batch_size, "image_size": image_size}


def make_step_case(
    method: str, sizes: dict, /, flop_ratio: float = 0.0, repeats: int = 0, **peer_overrides
) -> BenchmarkCase:
    return BenchmarkCase(
        "train_step", {**sizes, "method": method}, peer_overrides, flop_ratio, repeats
    )


def make_explain_case(explainer: str, sizes: dict, flop_ratio: float = 0.0) -> BenchmarkCase:
    return BenchmarkCase("explain", {**sizes, "explainer": explainer}, flop_ratio=flop_ratio)


LARGE_SIZES, SMALL_SIZES = make_sizes(50, 48, 224), make_sizes(18, 24, 112)
BFLOAT16 = {"precision": "bfloat16"}

CASES = {
    # The peer's step is slow, so it runs only in the faster layout for this network.
    "`dre` step, R50, 48 x 224": make_step_case("dre", LARGE_SIZES, repeats=2, channels_last=True),
    "`erm` step, R50, 48 x 224": make_step_case("erm", LARGE_SIZES, flop_ratio=1, repeats=2),
    "`dre` step, R18, 24 x 112": make_step_case("dre", SMALL_SIZES),
    "`erm` step, R18, 24 x 112": make_step_case("erm", SMALL_SIZES, flop_ratio=1),
    "`dre` step, R18, ours in bfloat16": make_step_case(
        "dre", SMALL_SIZES | BFLOAT16, precision=None
    ),
    # We mix half the batch, and the peer all of it.
    "U-Net `dre` step, 256 patches": BenchmarkCase(
        "unet_step", {"batch_size": 256, "width": 32}, flop_ratio=0.75
    ),
    "10 mask steps, R34, 4 x 224": BenchmarkCase(
        "mask_steps", {**make_sizes(34, 4, 224), "steps": 10}, repeats=2
    ),
    "Grad-CAM, R50, 16 x 224": make_explain_case("grad_cam", make_sizes(50, 16, 224), flop_ratio=1),
    "Integrated Gradients, R18, 2 x 224": make_explain_case(
        "integrated_gradients", make_sizes(18, 2, 224), flop_ratio=1
    ),
    "SmoothGrad, R18, 2 x 224": make_explain_case(
        "smooth_grad", make_sizes(18, 2, 224), flop_ratio=1
    ),
    "Occlusion, R18, 2 x 112": make_explain_case("occlusion", make_sizes(18, 2, 112), flop_ratio=1),
    "Insertion curves, R18, 32 x 112": BenchmarkCase(
        "insertion", make_sizes(18, 32, 112), flop_ratio=1, repeats=2
    ),
    "480 augmented frames": BenchmarkCase("input_pipeline", {"batch_count": 10}),
    "`dre` step, every pair mixed, R18": make_step_case("dre_all_pairs", SMALL_SIZES, method="dre"),
    "`dre_release` step, R18": make_step_case("dre_release", SMALL_SIZES, method="dre"),
    **{
        f"`{method}` step, R18": make_step_case(method, SMALL_SIZES)
        for method in ("irm", "vrex", "group_dro", "mixup", "coral", "cgc")
    },
    "A round of DiET, R18, 16 x 64": BenchmarkCase(
        "distillation", make_sizes(18, 16, 64), repeats=1
    ),
    "Grad-CAM, R34, 100 x 96": make_explain_case("grad_cam", make_sizes(34, 100, 96)),
    "Integrated Gradients, R34, 9 x 80": make_explain_case(
        "integrated_gradients", make_sizes(34, 9, 80)
    ),
    "SmoothGrad, R50, 1 x 128": make_explain_case("smooth_grad", make_sizes(50, 1, 128)),
    "Occlusion, R34, 1 x 168": make_explain_case("occlusion", make_sizes(34, 1, 168)),
    "Insertion curves, R50, 2 x 224": BenchmarkCase("insertion", make_sizes(50, 2, 224), repeats=2),
    "Command `dre`: a step with its input, R18, 24 x 112": BenchmarkCase(
        "train_command", SMALL_SIZES, repeats=1
    ),
    "Command `dre explain`: 240 frames, R18, 112": BenchmarkCase(
        "explain_command", SMALL_SIZES, repeats=1
    ),
}
