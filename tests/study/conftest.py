import os
from multiprocessing import forkserver

import pytest

from tests.helpers import ROOT, cli
from tests.study.helpers import STUDY


@pytest.fixture(scope="session")
def study_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("files") / "small.yaml"
    file.write_text(STUDY)
    return file


@pytest.fixture(scope="session")
def fork_server():
    forkserver._forkserver._stop()  # one that an earlier test started lacks the small models
    forkserver.set_forkserver_preload(["tests.study.small_models", "padchannel.study.tasks"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        forkserver.ensure_running()


@pytest.fixture
def supervise(fork_server, study_file, colours, tmp_path, tiny_model):
    """`padchannel study` in this process, which shares one fork server among the tests."""
    where = ["--data-path", colours, "--device", "cpu", "--output-dir", tmp_path / "study", "-j", 0]
    return lambda *flags, file=study_file: cli("study", file, *where, *flags)
