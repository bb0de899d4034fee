import pytest

from tests.gpu.devices import has_card, standing_in


@pytest.fixture(scope="module")
def standin(request, tmp_path_factory):
    builds = request.config.cache.mkdir("cuda-on-the-cpu")
    with standing_in(tmp_path_factory.mktemp("standin"), builds) as scene:
        yield scene


@pytest.fixture
def scene(standin):
    standin.set()
    yield standin
    standin.set()


@pytest.fixture(scope="module", params=["stand-in", "card"])
def cupy(request, tmp_path_factory):
    """The stand-in, and then CuPy on a real GPU."""
    if request.param == "card":
        if not has_card():
            pytest.skip("There is no GPU, or no CuPy")
        yield __import__("cupy")
    else:
        builds = request.config.cache.mkdir("cuda-on-the-cpu")
        with standing_in(tmp_path_factory.mktemp("standin"), builds):
            yield __import__("cupy")
