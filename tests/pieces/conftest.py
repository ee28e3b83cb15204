import pytensor
import pytest


@pytest.fixture(autouse=True)
def _interpreted():
    """Evaluate graphs in Python, since compiling them takes far longer than these tests run."""
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield
