import shlex
from argparse import ArgumentParser

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from padchannel.cli import train
from padchannel.cli.flags import typed_settings
from padchannel.config import TrainConfig
from padchannel.config_files import read_config
from padchannel.errors import InputError
from tests.helpers import cli, finish, spawn

REFERENCE_DEFAULTS = """
--model resnet18 --device cuda -b 32 --epochs 90 --print-freq 10 --resume '' --start-epoch 0
--opt sgd --lr 0.1 --momentum 0.9 --wd 1e-4 --lr-scheduler steplr --lr-step-size 30 --lr-gamma 0.1
--lr-min 0.0 --lr-warmup-epochs 0 --lr-warmup-method constant --lr-warmup-decay 0.01
--label-smoothing 0.0 --mixup-alpha 0.0 --cutmix-alpha 0.0 --ra-magnitude 9 --augmix-severity 3
--random-erase 0.0 --ra-reps 3 --interpolation bilinear --train-crop-size 224
--val-resize-size 256 --val-crop-size 224 --backend PIL --model-ema-steps 32
--model-ema-decay 0.99998 --world-size 1 --dist-url env://
"""


def parse(command):
    parser = ArgumentParser()
    train.add_arguments(parser)
    return TrainConfig.of(typed_settings(parser.parse_args(shlex.split(command))))


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
        return read_config(tmp_path / "mine.yaml")

    return read


def test_defaults_are_the_references():
    assert parse(REFERENCE_DEFAULTS).model_dump() == TrainConfig().model_dump()


def test_the_references_other_flags_parse():
    config = parse(
        "-j 3 --weight-decay 2e-5 --norm-weight-decay 0 --bias-weight-decay 0 --opt AdamW --amp "
        "--transformer-embedding-decay 0 --clip-grad-norm 1 --lr-scheduler CosineAnnealingLR "
        "--auto-augment ta_wide --ra-sampler --sync-bn --model-ema --test-only --cache-dataset "
        "--use-v2 --use-deterministic-algorithms --weights IMAGENET1K_V1 --pad-channel"
    )
    assert (config.workers, config.weight_decay, config.opt) == (3, 2e-5, "adamw")
    assert (config.lr_scheduler, config.variant) == ("cosineannealinglr", "pad-channel")


@pytest.mark.parametrize("model", ["vgg11_bn", "vgg16_bn", "resnet18", "resnet50"])
def test_shipped_configs_are_the_papers_recipe(model):
    paper = TrainConfig(model=model, lr=0.00125, epochs=100)
    assert TrainConfig.of(read_config(model)).model_dump() == paper.model_dump()


def test_a_flag_overrides_the_file_which_overrides_what_it_extends(train, tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: resnet50\nmomentum: 0.5\namp: on\nwd: 0.1")
    assert train("--config", "mine.yaml", "--no-amp", "--wd", 0.2, "--output-dir", "run") == 0
    saved = read_config(tmp_path / "run/config.yaml")
    assert [saved[key] for key in ("lr", "momentum", "amp", "weight_decay")] == [
        *(0.00125, 0.5, False, 0.2)
    ]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("lr: 1e-4\nbatch_size: 10\npad_channel: true", "utf-8"),
        (
            "---\r\n# title\r\n\r\nLR: '0.0001'\r\nBatch-Size: 010\r\npad-channel: Yes\r\n",
            "utf-8-sig",
        ),
        ("lr:\xa01e-4\nbatch_size:\xa010\nvariant: pad-channel", "utf-8"),
        ("lr: 1.0E-4 \nbatch size: 10.0\nvariant: Pad_Channel\n", "utf-16"),
        ('{"lr": 1e-4, "batch_size": 10, "variant": "pad-channel"}', "utf-8"),
    ],
)
def test_files_as_people_type_them(read, text, encoding):
    assert read(text, encoding) == {"lr": 1e-4, "batch_size": 10, "variant": "pad-channel"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr: 1\nepoch: 3", "line 2: unknown key 'epoch'. Did you mean 'epochs'"),
        ("learning_rate: 1", "Did you mean 'lr'"),
        ("wd: 1\nweight_decay: 2", "line 2: duplicate key 'weight_decay'"),
        ("lr: 0,1", "lr is '0,1'"),
        ("lr: .nan", "lr is"),
        ("lr:", "lr is None"),
        ("batch_size: 0", "batch_size is '0'"),
        ("variant: padchanel", "Did you mean 'pad-channel'"),
        ("variant: reflect\npad_channel: true", "contradicts"),
        ("train_crop_scale: [1, 0.5]", "smaller share first"),
        ("seeds: [1, 2]", "study"),
        ("lr: {value: 1}", "nesting"),
        ("lr: " + "[" * 100_000, "nest"),
        ("lr: " + "[" * 990 + "]" * 990, "nest"),
        ("lr: " + "{" * 990 + "}" * 990, "nest"),
        ("lr: &a [*a]", "nesting"),
        ("# padding\n" * 200_000, "too large"),
        ("", "holds no settings"),
        ("lr = 0.1", "holds no settings"),
        ("My settings\nlr: 0.1", "line 2: not valid YAML"),
        ("extends: mine.yaml", "loops"),
        ("extends: resnet5", "Did you mean 'resnet50'"),
        ("lr: !!python/object/apply:os.getpid []", "lr is"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_are_refused_with_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@given(st.text(":-[]{},&*!?#'\"\n\t 01.elr", max_size=30) | st.text(max_size=30))
def test_any_text_is_read_or_refused_cleanly(tmp_path_factory, text):
    file = tmp_path_factory.getbasetemp() / "any.yaml"
    file.write_text(f"lr: {text}")
    try:
        assert read_config(file)["lr"] >= 0
    except InputError as error:
        assert "any.yaml" in str(error)


@given(
    lr=st.floats(0, 1e6),
    seed=st.integers(0, 2**32 - 1),
    amp=st.booleans(),
    folder=st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1),
)
def test_recorded_settings_read_back_unchanged(tmp_path_factory, lr, seed, amp, folder):
    config = TrainConfig(lr=lr, seed=seed, amp=amp, data_path=f"/{folder}")
    file = tmp_path_factory.getbasetemp() / "recorded.yaml"
    file.write_text(yaml.safe_dump(config.recorded()))
    assert TrainConfig.of(read_config(file)).model_dump() == config.model_dump()


@pytest.mark.parametrize(
    ("flags", "recipe"),
    [
        ("--amp-dtype BFloat16", (True, "bfloat16")),
        ("--amp", (True, "float16")),
        ("--amp-dtype bfloat16 --no-amp", (False, "float16")),
    ],
)
def test_a_type_switches_mixed_precision_on(train, tmp_path, flags, recipe):
    assert train("--config", "resnet18", "--output-dir", "run", *flags.split()) == 0
    saved = read_config(tmp_path / "run/config.yaml")
    assert (saved["amp"], saved["amp_dtype"]) == recipe


def test_bad_flags_exit_with_2_and_no_traceback(capsys):
    assert cli("train", "--lr", "fast") == 2
    assert capsys.readouterr().err.startswith("error: Invalid setting: lr is 'fast'")


def test_help_and_status_do_not_import_torch(train, tmp_path):
    train("--output-dir", "run")
    script = f"""
import contextlib, sys
from padchannel.cli.main import COMMANDS, main
for command in [[], *([name] for name in COMMANDS)]:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
assert main(["status", {str(tmp_path)!r}]) == 0
assert "torch" not in sys.modules
"""
    assert "--lr-warmup-epochs" in finish(spawn("-c", script))
