import re
from contextlib import suppress

from padchannel.runs.folder import RunFolder

RECIPE = """
epochs: 2
batch_size: 8
lr: 0.01
train_crop_size: 32
val_resize_size: 32
val_crop_size: 32
"""
MODEL = "tiny"
STUDY = f"models: [{MODEL}]\nvariants: [baseline, pad-channel]\nseeds: [0, 1]{RECIPE}"
NAMES = [
    f"{MODEL}/{variant}/seed{seed}" for seed in (0, 1) for variant in ("baseline", "pad-channel")
]


def trainer(root):
    """The PID and the folder of a run that is being trained, if any is."""
    for name in NAMES:
        folder = RunFolder(root / name)
        with suppress(OSError):
            if folder.busy() and (pid := re.match(r"PID (\d+)", folder.holder())):
                return int(pid[1]), folder.path
    return None
