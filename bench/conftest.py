"""Shared by the pytest-benchmark cases. Run them with `make bench`."""

import pytest


@pytest.fixture(scope="session", autouse=True)
def empty_cache(tmp_path_factory):
    """No tuning record or cached kernel from an earlier run affects the times."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
