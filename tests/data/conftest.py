import shutil

import pytest

from tests.data.helpers import class_folders, small_imagenet


@pytest.fixture(scope="session")
def photos():
    return small_imagenet()


@pytest.fixture
def dataset(tmp_path, photos):
    class_folders(tmp_path / "dataset", *photos)
    return tmp_path / "dataset"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PADCHANNEL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def jpegtran():
    if shutil.which("jpegtran") is None:
        pytest.skip("needs jpegtran, from the package libjpeg-turbo-progs")
