import shutil

import pytest


@pytest.fixture
def openfoam():
    pytest.importorskip("foamlib")
    if shutil.which("blockMesh") is None:
        pytest.skip("OpenFOAM is not on PATH")
