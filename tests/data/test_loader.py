import gc
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from padchannel import ImageLoader
from padchannel.data.dataset import open_split
from padchannel.data.presets import EvalPreset, TrainPreset
from padchannel.data.workers import cpu_quotas, usable_cores
from padchannel.errors import InputError, PadChannelError
from tests.data.helpers import encode, epoch, joined, picture, same, write

SMALL = TrainPreset(16)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")


def children(parent=None):
    parent = parent or os.getpid()
    statuses = {int(path.name): status(path.name) for path in Path("/proc").glob("[0-9]*")}
    return {pid for pid, fields in statuses.items() if fields and int(fields[1]) == parent}


def status(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None


def one_image_per_class(root, count):
    data = encode(picture(8, 8))
    for number in range(count):
        write(root / f"{number:03d}/a.jpg", data)
    return open_split(root, "train")


def test_batches_are_uint8_channels_last_and_the_short_one_is_kept(dataset):
    with ImageLoader(str(dataset), "train", batch_size=5, workers=2) as loader:
        batches = list(loader)
    assert (len(loader), loader.samples) == (3, 12)
    assert [images.shape for images, _ in batches] == [(n, 3, 224, 224) for n in (5, 5, 2)]
    for images, labels in batches:
        assert (images.dtype, labels.dtype) == (torch.uint8, torch.int64)
        assert images.is_contiguous(memory_format=torch.channels_last)
    assert joined(batches)[1].bincount().tolist() == [3, 3, 3, 3]


@pytest.mark.parametrize("auto_augment", [None, "ra"])
def test_workers_and_batch_size_change_nothing(dataset, auto_augment):
    preset = TrainPreset(16, auto_augment=auto_augment)
    expected = epoch(dataset, preset=preset)
    for workers, batch_size in [(1, 1), (3, 2), (2, 64)]:
        assert same(epoch(dataset, preset=preset, workers=workers, batch_size=batch_size), expected)
    assert not same(epoch(dataset, preset=preset, seed=1), expected)


def test_each_pass_is_the_next_epoch_and_set_epoch_moves_it(dataset):
    with ImageLoader(dataset, "train", batch_size=2, preset=SMALL, workers=2) as loader:
        first, second, third = list(loader), list(loader), list(loader)
        assert not torch.equal(joined(first)[1], joined(second)[1])
        loader.set_epoch(1, start=4)
        assert same(joined(loader), joined(second[4:]))
        assert same(joined(loader), joined(third))
        loader.set_epoch(0, start=len(loader))
        assert list(loader) == []


@pytest.mark.parametrize("workers", [0, 2])
def test_global_state_is_left_alone(dataset, workers):
    def state():
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
        return generators, random.getstate(), torch.get_num_threads(), signal.pthread_sigmask(0, [])

    before = state()
    epoch(dataset, preset=TrainPreset(16, auto_augment="augmix"), workers=workers)
    assert state() == before


def test_training_ranks_get_equal_shares_of_one_epoch(dataset):
    images, _ = epoch(dataset)
    for rank in range(5):
        share, _ = epoch(dataset, rank=rank, world_size=5)
        assert len(share) == 3
        assert torch.equal(share[: len(images[rank::5])], images[rank::5])


def test_validation_counts_each_image_once_even_if_a_rank_gets_none(dataset):
    loaders = [
        ImageLoader(dataset, "val", preset=EvalPreset(18, 16), rank=rank, world_size=7, workers=1)
        for rank in range(7)
    ]
    assert [loader.samples for loader in loaders] == [1, 1, 1, 1, 1, 0, 0]
    assert same(joined(batch for loader in loaders for batch in loader), epoch(dataset, "val"))


@pytest.mark.parametrize(("count", "share"), [(300, 128), (12, 6)])
def test_repeated_augmentation_deals_each_image_out_three_times(tmp_path, count, share):
    index = one_image_per_class(tmp_path, count)
    ranks = [epoch(index, rank=rank, world_size=2, repeats=3) for rank in range(2)]
    dealt = torch.stack([labels for _, labels in ranks], 1).flatten()
    assert torch.equal(dealt, epoch(index)[1].repeat_interleave(3)[: 2 * share])
    assert not torch.equal(ranks[0][0][0], ranks[1][0][0])


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("split", ["train", "val"])
def test_a_bad_image_is_named_and_works_once_repaired(dataset, split, workers):
    expected = epoch(dataset, split)
    file = min(dataset.glob(f"{split}/*/*"))
    original = file.read_bytes()
    preset = SMALL if split == "train" else EvalPreset(18, 16)
    with ImageLoader(dataset, split, batch_size=2, preset=preset, workers=workers) as loader:
        for damage in (lambda: file.write_bytes(original[:-300]), file.unlink):
            damage()
            with pytest.raises(InputError, match=f"Cannot read {file}"):
                list(loader)
        file.write_bytes(original + b"\0")
        loader.set_epoch(0)
        assert same(joined(loader), expected)


@linux_only
def test_abandoned_passes_leave_no_trace(dataset):
    gc.collect()
    processes, files = children(), len(os.listdir("/dev/fd"))  # noqa: PTH208
    loader = ImageLoader(dataset, "train", batch_size=1, preset=SMALL, workers=2)
    unfinished = [iter(loader) for _ in range(3)]
    for batches in unfinished:
        next(batches)
    loader.set_epoch(0)
    assert same(joined(loader), epoch(dataset))
    assert len(children() - processes) == 2
    del loader, unfinished, batches
    assert children() <= processes
    deadline = time.monotonic() + 30
    while len(os.listdir("/dev/fd")) > files:  # noqa: PTH208
        assert time.monotonic() < deadline
        time.sleep(0.01)


@linux_only
def test_workers_survive_stop_signals_and_their_death_is_an_error(dataset):
    before = children()
    with ImageLoader(dataset, "train", batch_size=1, preset=SMALL, workers=2) as loader:
        list(loader)
        workers = children() - before
        for worker in workers:
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
                os.kill(worker, number)
        assert len(list(loader)) == 12
        os.kill(min(workers), signal.SIGKILL)
        with pytest.raises(PadChannelError, match="worker process died"):
            list(loader)


@linux_only
def test_an_unguarded_script_works_and_its_workers_die_with_it(dataset, tmp_path):
    script = f"""
from padchannel import ImageLoader
root = {str(dataset)!r}
loaders = [ImageLoader(root, split, batch_size=2, workers=2) for split in ("train", "val")]
print([len(list(loader)) for loader in loaders], flush=True)
input()
"""
    command = [sys.executable, write(tmp_path / "script.py", script)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"[6, 3]\n"
        workers = children(process.pid)
        process.kill()
    assert len(workers) == 4
    deadline = time.monotonic() + 30
    while any((fields := status(worker)) and fields[0] != "Z" for worker in workers):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    "settings", [{"batch_size": 0}, {"workers": -1}, {"rank": 1}, {"repeats": 1.5}, {"seed": None}]
)
def test_a_bad_setting_is_named(dataset, settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        ImageLoader(dataset, "train", **settings)


def test_default_workers_follow_affinity_and_are_shared_among_ranks(dataset, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(12)), raising=False)
    monkeypatch.setattr("padchannel.data.workers.cpu_quotas", lambda *_: [])
    assert ImageLoader(dataset, "train").workers == 12
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert usable_cores() == 3


def test_quotas_are_read_from_both_versions_of_control_groups(tmp_path):
    write(tmp_path / "cpu.max", "max 100000\n")
    write(tmp_path / "slice/cpu.max", "250000 100000\n")
    write(tmp_path / "cpu/cpu.cfs_quota_us", "800000\n")
    write(tmp_path / "cpu/cpu.cfs_period_us", "100000\n")
    membership = write(tmp_path / "membership", "0::/slice/job\n")
    assert sorted(cpu_quotas(tmp_path, membership)) == [3, 8]
