"""One study, started once, through random faults. It must end as an undisturbed one does.

python -m tests.study.soak [FAULTS [SEED]]
"""

import os
import random
import resource
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

from padchannel.study.status import study_status
from tests.helpers import (
    assert_same_run,
    children,
    descendants,
    finish,
    flip_a_bit,
    is_alive,
    load,
    make_dataset,
    spawn,
    wait_until,
)
from tests.study.helpers import NAMES, STUDY, trainer


def signalling(number, worker):
    def fault(scene):
        os.kill(scene.random.choice(children(scene.pid)) if worker else scene.pid, number)

    return fault


def moving_away(name, leave_mount_point):
    def fault(scene):
        folder, aside = scene.scratch / name, scene.scratch / "away"
        folder.rename(aside)
        if leave_mount_point:
            folder.mkdir()
        time.sleep(scene.random.uniform(0.3, 2))
        aside.rename(folder)  # which fails if anything was written to the bare mount point

    return fault


def full_disk(scene):
    def limit(size):
        for pid in [scene.study, *descendants(scene.study)]:
            with suppress(OSError):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    limit(scene.random.choice([0, 3000]))
    time.sleep(scene.random.uniform(0.3, 2))
    for _ in range(2):  # again, for a process that was forked meanwhile
        limit(resource.RLIM_INFINITY)


def damaged_checkpoint(scene):
    os.kill(scene.pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(scene.pid))
    # A finished run's checkpoints are not read again.
    if (file := scene.run / "checkpoint.pth").exists() and load(scene.run)["position"][
        0
    ] < scene.epochs:
        flip_a_bit(file, scene.random.random())


def zeroed_file(scene):
    names = ["config.yaml", "run.json", "metrics.jsonl", "progress.json"]
    root = scene.scratch / "study"
    files = [file for name in names for file in sorted(root.glob(f"*/*/*/{name}"))]
    file = scene.random.choice([*files, root / "padchannel-study.json"])
    file.write_bytes(bytes(file.stat().st_size))


FAULTS = {
    "worker killed": signalling(signal.SIGKILL, worker=True),
    "worker frozen": signalling(signal.SIGSTOP, worker=True),
    "trainer killed": signalling(signal.SIGKILL, worker=False),
    "trainer terminated": signalling(signal.SIGTERM, worker=False),
    "trainer frozen": signalling(signal.SIGSTOP, worker=False),
    "dataset away": moving_away("data", leave_mount_point=False),
    "results disk dropped": moving_away("study", leave_mount_point=True),
    "full disk": full_disk,
    "checkpoint damaged": damaged_checkpoint,
    "file zeroed": zeroed_file,
}


def soak(scratch, faults, seed):
    chance, epochs, root = random.Random(seed), 2 * faults, scratch / "study"
    (scratch / "study.yaml").write_text(STUDY)
    command = ["-m", "tests.planted", "study", scratch / "study.yaml", "--device", "cpu", "-j", 2]
    command += ["--data-path", make_dataset(scratch / "data"), "--epochs", epochs]
    command += ["--stall-minutes", 0.04, "--checkpoint-minutes", 0.002, "--output-dir"]
    undisturbed = spawn(*command, scratch / "undisturbed", "--stall-minutes", 15)
    finish(undisturbed)

    (flag := scratch / "slow").touch()
    env = {"PLANTED": "channels-last + bias-map=slow", "SLOW_WHILE": str(flag)}
    process = spawn(*command, root, env=env)
    output = []
    reader = threading.Thread(target=output.extend, args=[process.stdout])
    reader.start()
    kinds = [kind for _ in range(faults) for kind in chance.sample(sorted(FAULTS), len(FAULTS))]

    def in_training():
        assert process.poll() is None, "".join(output[-30:])
        return (found := trainer(root)) and found[0] != process.pid and children(found[0]) and found

    try:
        for kind in kinds[:faults]:
            while True:  # until the fault has hit a process that is still there
                pid, run = wait_until(in_training)
                time.sleep(chance.uniform(0, 0.4))
                scene = SimpleNamespace(
                    scratch=scratch,
                    study=process.pid,
                    pid=pid,
                    run=run,
                    random=chance,
                    epochs=epochs,
                )
                with suppress(ProcessLookupError, IndexError):
                    FAULTS[kind](scene)
                    break
            if "frozen" in kind or "killed" in kind or "terminated" in kind:
                wait_until(lambda: not is_alive(pid))  # noqa: B023
        flag.unlink()
        assert process.wait(900) == 0, "".join(output[-30:])
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        reader.join()

    assert "Traceback" not in "".join(output)
    for name in NAMES:
        assert_same_run(root / name, scratch / "undisturbed" / name)
    for table in ("accuracy.csv", "table1.csv", "table2.csv", "epochs.csv"):
        assert (root / "report" / table).read_text() == (
            scratch / "undisturbed/report" / table
        ).read_text()
    return sum(len(run.incidents) for run in study_status(root).runs)


if __name__ == "__main__":
    count, seed = [*map(int, sys.argv[1:]), *[100, 0][len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as folder:
        incidents = soak(Path(folder), count, seed)
    print(f"{count} faults, {incidents} retries and repairs: it equals an undisturbed study.")
