"""The recipe's training pipeline in DALI (on the CPU) and in SPDL.

    pip install nvidia-dali-cuda120 spdl     SPDL also needs FFmpeg's shared libraries

Like ours, both stop at uint8 batches and leave normalisation to the device.
"""

import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torchvision.datasets import ImageFolder

from padchannel.data.sampling import DRAWS_PER_IMAGE
from padchannel.data.transforms import random_box

Epoch = Callable[[], Iterator[torch.Tensor]]


def dali(folder: Path, size: int, batch_size: int, threads: int) -> Epoch:
    from nvidia.dali import fn, pipeline_def, types

    files, labels = zip(*ImageFolder(folder).samples, strict=True)

    @pipeline_def(batch_size=batch_size, num_threads=threads, device_id=None)
    def define() -> Any:
        data, label = fn.readers.file(files=list(files), labels=list(labels), random_shuffle=True)
        image = fn.decoders.image_random_crop(
            data, random_area=[0.08, 1.0], random_aspect_ratio=[3 / 4, 4 / 3], num_attempts=10
        )
        image = fn.resize(image, size=[size, size], interp_type=types.INTERP_LINEAR, antialias=True)
        return fn.flip(image, horizontal=fn.random.coin_flip()), label

    pipeline = define()
    pipeline.build()

    def epoch() -> Iterator[torch.Tensor]:
        for _ in range(len(files) // batch_size):
            yield torch.from_numpy(pipeline.run()[0].as_array())

    return epoch


def spdl(folder: Path, size: int, batch_size: int, threads: int) -> Epoch:
    from spdl import io
    from spdl.pipeline import PipelineBuilder

    # Sizes are read beforehand, which is not counted against SPDL.
    files = [(path, Image.open(path).size) for path, _ in ImageFolder(folder).samples]

    def load(file: tuple[str, tuple[int, int]]) -> Any:
        path, (width, height) = file
        draws = [random.random() for _ in range(DRAWS_PER_IMAGE)]
        box = random_box(width, height, (0.08, 1.0), draws)
        filters = [
            f"crop={box.width}:{box.height}:{box.left}:{box.top}",
            f"scale={size}:{size}:flags=bilinear",
            *["hflip"] * random.getrandbits(1),
            "format=pix_fmts=rgb24",
        ]
        return io.decode_packets(io.demux_image(path), filter_desc=",".join(filters))

    def epoch() -> Iterator[torch.Tensor]:
        pipeline = (
            PipelineBuilder()
            .add_source(random.sample(files, len(files)))
            .pipe(load, concurrency=threads)
            .aggregate(batch_size)
            .pipe(lambda frames: io.to_torch(io.convert_frames(frames)))
            .add_sink(2)
            .build(num_threads=threads)
        )
        with pipeline.auto_stop():
            yield from pipeline

    return epoch
