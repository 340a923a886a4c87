"""Mutate images, pack files and tars, and check that each gives a result or an InputError.

    python -m tests.data.fuzz [CPU_SECONDS] [SEED]

Checksums are forged, so that the mutations reach the parsers behind them.
"""

import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import xxhash

from padchannel.data.dataset import open_split
from padchannel.data.decode.pictures import Box, open_picture
from padchannel.data.index import tars
from padchannel.data.pack import records
from padchannel.data.pack.writing import pack
from padchannel.errors import InputError
from tests.data import helpers
from tests.data.test_pictures import ODD_FILES

HANG_CPU_SECONDS = 20


def mutate(data, luck):
    data = bytearray(data)
    for _ in range(luck.choice([1, 1, 2, 8])):
        at = luck.randrange(min(len(data), luck.choice([40, 700, len(data)])) or 1)
        byte = luck.choice([0, 1, 0x7F, 0xFF, 0xD0, 0xD9, *b'-9"[', luck.randrange(256)])
        match luck.randrange(8):
            case 0:
                del data[at : at + luck.choice([1, 2, 50, len(data)])]
            case 1:
                data[at:at] = luck.choice([bytes([0xFF, byte]), data[at // 2 : at]])
            case _:
                data[at : at + 1] = [byte]
    return data


def signed(body):
    return bytearray(xxhash.xxh3_64_intdigest(body).to_bytes(8, "little") + body)


def crop_anywhere(picture, luck):
    top, left = luck.randrange(picture.height), luck.randrange(picture.width)
    size = luck.randint(1, picture.height - top), luck.randint(1, picture.width - left)
    assert picture.crop(Box(top, left, *size), luck.choice(["RGB", "BGR"])).shape == (*size, 3)


def fuzz(scratch, luck):
    """Yield the target and the outcome of one case after another."""
    photos = helpers.small_imagenet(per_class=1)
    images = [
        *ODD_FILES.values(),
        *(helpers.encode(helpers.picture(130, 130), subsampling=s) for s in range(3)),
    ]
    stored = [records.make_record(bytearray(image)) for image in images]
    helpers.official(scratch / "source", *photos)
    pack(scratch / "source", scratch / "pack")
    pack_files = {path: path.read_bytes() for path in (scratch / "pack").glob("[tp]*")}
    tar = (scratch / "source/ILSVRC2012_img_train.tar").read_bytes()

    def image():
        crop_anywhere(open_picture(mutate(luck.choice(images), luck)), luck)

    def tiling():
        record = records.make_record(mutate(luck.choice(images), luck))
        crop_anywhere(records.open_record(bytearray(record)), luck)

    def record():
        crop_anywhere(records.open_record(signed(mutate(luck.choice(stored)[8:], luck))), luck)

    def pack_file():
        path, data = luck.choice(list(pack_files.items()))
        mutant = mutate(data, luck)
        if path.suffix == ".index":
            mutant[8:16] = signed(mutant[24:])[:8]
        path.write_bytes(mutant)
        try:
            with path.open("rb") as file:
                list(records.intact_records(file))
            helpers.epoch(open_split(scratch / "pack", "train"))
        finally:
            path.write_bytes(data)

    def nested_tar():
        path = helpers.write(scratch / "mutant.tar", mutate(tar, luck))
        tars.class_tars([path], nested=True).scan(lambda _: None)

    while True:
        (target,) = luck.choices([image, record, tiling, pack_file, nested_tar], [8, 8, 1, 2, 1])
        try:
            target()
            yield target.__name__, "read"
        except InputError:
            yield target.__name__, "refused"


def main(seconds=600, seed=0):
    outcomes, scratch = Counter(), Path(tempfile.mkdtemp())
    end = time.process_time() + seconds
    for outcome in fuzz(scratch, random.Random(seed)):
        outcomes[outcome] += 1
        signal.setitimer(signal.ITIMER_PROF, HANG_CPU_SECONDS)  # SIGPROF ends the process.
        if time.process_time() > end:
            break
    shutil.rmtree(scratch)
    print(f"{outcomes.total():,} cases, no crash or hang: {dict(sorted(outcomes.items()))}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
