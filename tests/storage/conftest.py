import lzma
from pathlib import Path

import pytest

import bayesmean as bm


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """Load the version-1 file of this name."""
    folder = tmp_path_factory.mktemp("version-1")

    def load(name):
        packed = Path(__file__).with_name("version-1") / f"{name}.nc.xz"
        (path := folder / packed.stem).write_bytes(lzma.decompress(packed.read_bytes()))
        return bm.load(path)

    return load
