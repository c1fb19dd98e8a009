"""The Python entry point of training."""

import optax
from etils import epath

from dre_jax import inference, methods
from dre_jax.core.types import Method, Model, Variables
from dre_jax.data.dataset import Dataset
from dre_jax.frozen.masks import DEFAULT_MASK_WEIGHTS
from dre_jax.frozen.supervision import add_supervision
from dre_jax.training import identity
from dre_jax.training.loop import Fit, run_training
from dre_jax.training.optimizers import make_optimizer
from dre_jax.training.options import TrainOptions
from dre_jax.training.validation_split import hold_out_validation


def fit(
    model: Model,
    variables: Variables,
    data: Dataset,
    method: Method | None = None,
    *,
    validation: Dataset | None = None,
    steps: int = 1000,
    batch_per_domain: int = 16,
    learning_rate: float = 5e-5,
    optimizer: optax.GradientTransformation | None = None,
    eval_every: int = 100,
    head_steps: int = 0,
    head_learning_rate: float = 3e-3,
    average_from: int | None = None,
    average_power: float = 0.0,
    match_labels: bool = False,
    balance: str = "domain",
    domains_per_batch: int = 32,
    selection_metric: str = "",
    mask_source: str = "auto",
    mask_weights: str = DEFAULT_MASK_WEIGHTS,
    restyle: float = 0.0,
    micro_batches: int = 1,
    parallel: str = "mesh",
    seed: int = 0,
    workdir: epath.PathLike | None = None,
    progress: bool = True,
) -> Fit:
    """Trains on all domains of `data`, on all devices. The caller's arrays are not modified.

    Example:
        >>> data = dj.data.split(dj.data.scenes(per_site=40), "new_site")
        >>> model, variables = dj.models.small_cnn(num_classes=6)
        >>> run = dj.fit(model, variables, data.train, dj.dre(), steps=5, progress=False)
        >>> dj.predict(model, run.variables, data.out_of_domain).shape
        (40, 6)

    Args:
        method: By default, `dre()`.
        validation: The data to select on. By default, a fifth of each domain is held out.
        optimizer: By default, Adam at `learning_rate`.
        eval_every: The steps between validations. Of equally good weights, the later are kept.
        head_steps: Before the first step, the head alone learns the task for this many steps,
            by Adam at `head_learning_rate`. A random head's gradients harm pretrained layers.
        average_from: If given, the mean of all weights after this step is what is validated.
        average_power: The `t`-th weights in that mean count about as `t ** average_power`. With 1
            and `average_from=0`, the early weights decay for any number of steps.
        match_labels: Sample the same classes from each domain, so that DRE finds more pairs.
        balance: What a batch is balanced over: `"domain"`, `"class"`, `"group"` (class x domain) or
            `"none"`. Its size is `batch_per_domain` x the number of domains in any case.
        domains_per_batch: With more domains than this, each batch samples this many. 0 uses all.
        selection_metric: A task metric of `evaluate`, such as `"balanced_accuracy"`. By default,
            the mean over domains of the accuracy or MAE.
        mask_source: For `dre_masked` and `guided`; see `fit_head`.
        mask_weights: The ViT that finds foregrounds and models the background for them.
        restyle: The fraction of images whose colors and textures a random convolution changes.
            Tables and grids are not modified.
        micro_batches: Accumulate the gradient over this many parts of a batch, to save memory.
        parallel: `"mesh"` pairs across devices; `"pmap"` pairs within each device's shard.
        workdir: A directory for checkpoints and logs. If it holds a checkpoint, the run resumes,
            unless the data, the initial model, the method or a setting differs. A custom
            `optimizer` is not compared.

    Returns:
        The selected `variables`, their `step`, and the `history` of log records.
    """
    options = TrainOptions(
        steps=steps,
        batch_per_domain=batch_per_domain,
        eval_every=eval_every,
        head_steps=head_steps,
        head_learning_rate=head_learning_rate,
        average_from=average_from,
        average_power=average_power,
        match_labels=match_labels,
        balance=balance,
        domains_per_batch=domains_per_batch,
        selection_metric=selection_metric,
        positive_class="",
        restyle=restyle,
        micro_batches=micro_batches,
        parallel=parallel,
        seed=seed,
    )
    if validation is None:
        data, validation = hold_out_validation(data, seed, workdir)
    inputs_identity = identity.describe_inputs(model, variables, data) if workdir else {}
    method = method or methods.dre()
    # The offsets have one column per output, so the classes must be aligned first.
    data, validation = inference.align_classes(model, variables, data, validation)
    data, logit_offsets = add_supervision(method, data, mask_source, mask_weights, seed)
    return run_training(
        model,
        variables,
        data,
        validation,
        method,
        optimizer or make_optimizer(learning_rate),
        options,
        workdir=workdir,
        extra_identity={**inputs_identity, "learning_rate": learning_rate},
        logit_offsets=logit_offsets,
        show_progress=progress,
    )
