"""The jobs of a sweep: methods x held-out domains x seeds x hyperparameter trials."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from dre_jax.app.config import flatten_config, split_comma_list
from dre_jax.app.config_request import ConfigRequest
from dre_jax.app.output_files import PLAN_FILE, slugify
from dre_jax.app.run_directory import FORMAT, read_versioned_json
from dre_jax.core.errors import UserError
from dre_jax.data import names
from dre_jax.methods.registry import METHODS, get_config_section
from dre_jax.runtime import files

_SHARED_SEARCH_SPACE = {"train.learning_rate": (-0.7, 0.3)}


class Job(NamedTuple):
    """One run of a sweep. The field names are the keys of `sweep.json`.

    Attributes:
        folder: The run directory, relative to the sweep directory.
        settings: The overrides of its trial; trial 0 has none.
    """

    folder: str
    method: str
    test_domain: str
    seed: int
    trial: int
    settings: dict[str, Any]


def sample_trial_settings(request: ConfigRequest, method: str, trial: int) -> dict[str, Any]:
    """Scales each searched setting by a log-uniform factor that depends on its key and `trial`."""
    defaults = flatten_config(request.resolve(method))
    if trial == 0:
        return {}
    section = get_config_section(method)
    method_space = METHODS[method].search_space if method in METHODS else {}
    space = _SHARED_SEARCH_SPACE | {f"{section}.{key}": span for key, span in method_space.items()}
    settings = {}
    for key, span in space.items():
        rng = np.random.default_rng([trial, zlib.crc32(key.encode())])
        value = defaults[key] * 10 ** rng.uniform(*span)
        settings[key] = round(value) if isinstance(defaults[key], int) else float(f"{value:.3g}")
    return settings


def plan_jobs(
    request: ConfigRequest, domains: Sequence[str], *, holds_out_domains: bool = True
) -> list[Job]:
    """Returns all jobs, ordered so that each seed completes before the next starts.

    Args:
        holds_out_domains: Whether each domain is held out in turn if the request names none.
    """
    section, overrides = request.resolve().sweep, request.overrides
    methods = split_comma_list(section.methods)
    if request.method and "sweep.methods" not in overrides:
        methods = [request.method]
    requested = split_comma_list(section.test_domains or overrides.get("data.test_domain", ""))
    test_domains = [names.resolve_test_domain(name, domains) or "none" for name in requested]
    test_domains = test_domains or (
        list(domains) if holds_out_domains and len(domains) > 1 else ["none"]
    )
    seed_list = overrides.get("sweep.seeds", overrides.get("seed", section.seeds))
    seeds = split_comma_list(seed_list)
    if not methods:
        raise UserError(f"sweep.methods must name a method, got {section.methods!r}.")
    if not (seeds and all(seed.isdigit() for seed in seeds)):
        raise UserError(f"sweep.seeds must be comma-separated integers, got {seed_list!r}.")

    def make_job(method: str, domain: str, seed: str, trial: int) -> Job:
        # The index distinguishes names that differ only in characters that `slugify` replaces.
        label = (
            domain if slugify(domain) == domain else f"{slugify(domain)}-{domains.index(domain)}"
        )
        suffix = f"-trial{trial}" if trial else ""
        directory = f"{Path(method).stem}/{label}/seed{seed}{suffix}"
        settings = sample_trial_settings(request, method, trial)
        return Job(directory, method, domain, int(seed), trial, settings)

    return [
        make_job(method, domain, seed, trial)
        for seed in seeds
        for method in methods
        for trial in range(section.trials)
        for domain in test_domains
    ]


def read_plan(directory: epath.Path) -> list[Job]:
    """Returns the jobs of all sweeps that were started in `directory`."""
    if not (directory / PLAN_FILE).exists():
        return []
    return [Job(**job) for job in read_versioned_json(directory / PLAN_FILE)["jobs"]]


def extend_plan(directory: epath.Path, jobs: Sequence[Job]) -> None:
    """Adds `jobs` to the stored plan."""
    jobs_by_directory = {job.folder: job._asdict() for job in [*read_plan(directory), *jobs]}
    plan = {"format": FORMAT, "jobs": list(jobs_by_directory.values())}
    files.write_bytes(directory / PLAN_FILE, files.encode_json(plan))
