import pytest

from tests.cluster.nodes import driver


@pytest.fixture(scope="package")
def nodes():
    with driver() as run:
        yield run
