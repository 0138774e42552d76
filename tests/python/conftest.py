import pytest


@pytest.fixture(autouse=True)
def cache_of_its_own(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GREENROOM_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
