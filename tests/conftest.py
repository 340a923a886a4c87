import os
from pathlib import Path

import pytest
import torch
import torchvision
from hypothesis import settings

from tests.helpers import SMALL_IMAGES, SMALL_MODELS, cli, make_dataset

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PADCHANNEL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the sample data in ../shared/data, which is not redistributable")
    return folder


@pytest.fixture(scope="session")
def published_resnet18():
    hub = pytest.importorskip("huggingface_hub")
    try:
        return Path(hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    except OSError as error:
        pytest.skip(f"cannot download timm/resnet18.a1_in1k: {error}")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        reason = os.environ.get("NO_SIMULATED_GPU", "`make test` provides a simulated one")
        pytest.skip(f"needs a GPU; {reason}")


@pytest.fixture(autouse=True)
def fresh_torch():
    yield
    torch.use_deterministic_algorithms(False)
    torch.backends.cudnn.allow_tf32 = True


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """Three classes, with 30 training and 15 validation images."""
    return make_dataset(tmp_path_factory.mktemp("colours"))


@pytest.fixture
def tiny_model(monkeypatch):
    """Lets `--model tiny` stand for a network that trains in milliseconds, in this process."""
    for name, build in SMALL_MODELS.items():
        monkeypatch.setitem(torchvision.models._api.BUILTIN_MODELS, name, build)


@pytest.fixture
def train(colours, tiny_model, tmp_path, monkeypatch):
    """`padchannel train` with small settings, which later flags override. Returns its status."""
    monkeypatch.chdir(tmp_path)
    small = ["--model", "tiny", "--device", "cpu", "-j", 0, "-b", 8, "--epochs", 2, *SMALL_IMAGES]
    return lambda *flags: cli("train", "--data-path", colours, *small, *flags)
