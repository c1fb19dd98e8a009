import functools

import pytest
from reference import checkpoints

import dre_jax as dj


@pytest.fixture(scope="session")
def get_checkpoint_directory(tmp_path_factory):
    """Returns the directory of a tiny reference checkpoint. Tests must not modify it."""

    @functools.cache
    def get_directory(name):
        description = checkpoints.get_descriptions()[name]
        return checkpoints.write_checkpoint(tmp_path_factory.mktemp(name), description)

    return get_directory


@pytest.fixture(scope="session")
def load_tiny_model(get_checkpoint_directory):
    @functools.cache
    def load_model(name, **options):
        return dj.models.from_pretrained(get_checkpoint_directory(name), **options)

    return load_model
