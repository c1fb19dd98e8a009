import pytest
from helpers import write_tiny_dinov2


@pytest.fixture(scope="session")
def dinov2_directory(tmp_path_factory):
    return write_tiny_dinov2(tmp_path_factory.mktemp("dinov2"))
