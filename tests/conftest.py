import signal

import pytest
from hypothesis import HealthCheck, settings

import tensorsh
from tensorsh.kernels import verifier

verifier.enabled = True

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A background job starts with Ctrl-C ignored, and the processes under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _own_kernel_cache(request, tmp_path_factory):
    """Never the user's. It lies in pytest's cache, so that a second run compiles little."""
    cache = getattr(request.config, "cache", None)
    folder = cache.mkdir("tensorsh") if cache else tmp_path_factory.mktemp("kernels")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENSORSH_CACHE", str(folder))
        yield


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the device that results are tested on")


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")


@pytest.fixture(scope="session", params=["pynative", "graph"])
def mode(request):
    return request.param


@pytest.fixture
def session(device, mode):
    return tensorsh.Session(device, mode)


@pytest.fixture(scope="class")
def tiny_blocks():
    """Shrink the CPU's thresholds, so that small tensors are compiled, tiled and cut into tasks."""
    from tensorsh.kernels.cpu import blocks, device, interpreter, memory, native

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "COMPILED_ELEMENTS", 8)
        patch.setattr(interpreter, "BLOCK_ELEMENTS", 200)
        patch.setattr(blocks, "CACHED_ELEMENTS", 2000)
        patch.setattr(native, "TASK_ELEMENTS", 700)
        patch.setattr(native, "TILE_ELEMENTS", 100)
        patch.setattr(native, "STREAMING_BYTES", 1000)
        patch.setattr(memory, "RECYCLED_BYTES", range(1000, 1 << 31))
        yield
