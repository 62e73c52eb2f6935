import pytest

import tensorsh as ts


@pytest.fixture
def everywhere(device, mode):
    """Runs a test's Python calls on the device, in each mode."""
    with ts.using(device, mode):
        yield
