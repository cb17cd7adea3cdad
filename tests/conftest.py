from pathlib import Path

import pytest

REFERENCE_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def reference_data():
    """Public data sets kept outside the project. Tests that need them skip when they are absent."""
    if not REFERENCE_DATA.is_dir():
        pytest.skip("the reference data is absent")
    return REFERENCE_DATA
