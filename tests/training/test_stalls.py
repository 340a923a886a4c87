"""A run that is stuck ends by itself, or on a signal, and leaves no process behind."""

import os
import signal
import time

import pytest

from padchannel.errors import StalledError
from padchannel.watchdog import alive, doing, watching
from tests.helpers import (
    SMALL_IMAGES,
    children,
    descendants,
    finish,
    is_alive,
    load,
    read_until,
    spawn,
    wait_until,
)
from tests.training.test_distributed import torchrun


@pytest.fixture
def flags(colours, tmp_path):
    where = ["--data-path", colours, "--output-dir", tmp_path, "--device", "cpu", *SMALL_IMAGES]
    return ["--model", "tiny", "-b", 2, "-j", 1, "--epochs", 10_000, "--print-freq", 1, *where]


@pytest.mark.parametrize("number", [None, signal.SIGINT])
def test_a_lone_run_with_a_frozen_worker_saves_and_exits(flags, tmp_path, number):
    process = spawn(
        "-m", "tests.planted", "train", *flags, "--stall-minutes", 15 if number else 0.04
    )
    read_until(process, "step 3/")
    os.kill(worker := children(process.pid)[0], signal.SIGSTOP)
    if number:
        time.sleep(1)
        process.send_signal(number)
    output = finish(process, 130 if number else 1)
    assert ("Stopped by SIGINT" if number else "while reading images") in output
    assert "Traceback" not in output and not is_alive(worker)
    assert load(tmp_path)["position"] >= (0, 3)


def test_torchrun_stops_although_a_rank_is_stuck(flags):
    process = torchrun(2, *flags)
    read_until(process, "step 3/")
    everyone = descendants(process.pid)
    os.kill(children(children(process.pid)[1])[0], signal.SIGSTOP)
    time.sleep(1)
    process.terminate()
    output, _ = process.communicate(timeout=120)
    assert "Stopped by SIGTERM" in output and "SIGKILL" not in output  # torchrun's last resort
    wait_until(lambda: not any(map(is_alive, everyone)))


@pytest.mark.parametrize(("minutes", "status"), [(0.01, 1), (15, 143)])
def test_a_main_thread_that_hears_nothing_is_ended(minutes, status):
    """As in an uninterruptible read, where a signal stays pending."""
    script = f"""
import signal, time
from padchannel import signals, watchdog
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
with signals.interrupting(), watchdog.watching({minutes}):
    watchdog.doing("reading", grace=0.3)
    print("stuck", flush=True)
    time.sleep(600)
"""
    process = spawn("-c", script)
    read_until(process, "stuck")
    if status == 143:
        process.terminate()
    assert ("while reading" if status == 1 else "Stopped by SIGTERM") in finish(process, status)


def test_slow_work_and_work_that_gets_on_are_no_stall():
    with watching(0.02):
        doing("compiling", slow=True)
        time.sleep(1.6)
        doing("reading")
        for _ in range(32):
            time.sleep(0.05)
            alive()
        with pytest.raises(StalledError, match="while reading"):
            time.sleep(30)
