"""Tuning accepts right forms, rejects wrong ones, and decides what a run takes."""

import json
import os

import pytest
import torch

from padchannel.config import TrainConfig
from padchannel.errors import PadChannelError
from padchannel.runs.folder import RunFolder
from padchannel.runs.record import Form
from padchannel.training.provenance import describe_launch
from padchannel.training.step import Learner
from padchannel.training.tuning import trial
from padchannel.training.tuning.agreement import Standard
from padchannel.training.tuning.choice import STEPS_WORTH_TUNING, choose_form
from padchannel.training.tuning.search import Tuner
from tests import planted
from tests.helpers import SMALL_IMAGES, finish, spawn

pytestmark = pytest.mark.cuda
GRAPHED = Form(channels_last=True, cuda_graph=True)
SMALL = {"variant": "pad-channel", "batch_size": 8, "train_crop_size": 56, "val_crop_size": 32}
FLAGS = ["--model", "tiny", "-b", 8, *SMALL_IMAGES, "--no-compile"]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch, tiny_model):
    monkeypatch.setenv("PADCHANNEL_CACHE", str(tmp_path / "cache"))
    torch.compiler.reset()


def judge(**settings):
    config = TrainConfig(**SMALL | settings)
    exact = trial.try_exactly(config)
    torch.backends.cudnn.allow_tf32 = True
    standard = Standard(exact, trial.try_form(config, Form(), timed=False))
    return lambda form: standard.disagreement(trial.try_form(config, form, timed=False))


def command(*arguments, faults="", status=0):
    env = {"PLANTED": faults}
    return finish(spawn("-m", "tests.planted", *arguments, env=env), status)


@pytest.mark.parametrize(
    "recipe",
    [
        {},
        {"amp": True},
        {"amp": True, "amp_dtype": "bfloat16"},
        {"opt": "adamw", "mixup_alpha": 1, "random_erase": 0.5, "clip_grad_norm": 1},
    ],
    ids=["fp32", "fp16", "bf16", "adamw"],
)
def test_right_forms_pass_and_planted_faults_do_not(monkeypatch, recipe):
    disagreement = judge(model="narrow_vgg", **recipe)
    assert disagreement(GRAPHED) is None
    assert disagreement(Form(compile=True, cuda_graph=True, bias_map=True)) is None
    for fault, symptom in {
        "halved_gradient": "features.8.weight",
        "stale_statistics": "running_",
        "frozen_rate": "a new rate",
        "skipped_short_batch": "a short batch",
        "stale_input": "the second step",
        "frozen_dropout": "with dropout",
    }.items():
        with monkeypatch.context() as patch:
            patch.setattr(Learner, "__init__", planted.planting({str(GRAPHED): fault}))
            assert symptom in disagreement(GRAPHED)


@pytest.mark.skipif("SIMULATED_GPU" not in os.environ, reason="a fault of the simulated GPU")
def test_a_graph_that_skips_a_kernel_is_rejected(monkeypatch):
    disagreement = judge(model="resnet18", amp=True, batch_size=4, train_crop_size=33)
    assert disagreement(GRAPHED) is None
    monkeypatch.setenv("SIMULATED_FAULT", "graph")
    assert "conv1.weight" in disagreement(GRAPHED)


def test_tune_survives_its_forms_and_a_short_run_takes_the_result(colours, tmp_path):
    faults = "cuda-graph=crash,channels-last=hang,channels-last + cuda-graph=out_of_memory"
    minutes = 0.25 if "SIMULATED_GPU" in os.environ else 1
    output = command("tune", *FLAGS, "--json", "--tune-minutes", minutes, faults=faults)
    report = json.loads(output[output.index("{") : output.rindex("}") + 1])
    assert report["chosen"] == {"channels_last": False, "compile": False, "cuda_graph": False}
    reasons = [form["reason"] for form in report["forms"]]
    assert reasons[0] is None and report["forms"][0]["images_per_second"] > 0
    causes = "SIGSEGV", "did not end", "out of memory"
    assert all(cause in reason for cause, reason in zip(causes, reasons[1:], strict=True))

    run = ["--data-path", colours, "--output-dir", tmp_path / "run", "--epochs", 1, "--cuda-graph"]
    output = command("train", *FLAGS, *run)
    assert "not as asked" in output and "Form: plain" in output and "Tuning" not in output


def test_a_study_tunes_each_step_once(colours, tmp_path):
    (tmp_path / "s.yaml").write_text("models: [tiny]\nvariants: [baseline]\nseeds: [0, 1]")
    flags = [*FLAGS[2:], "--cuda-graph", "--epochs", 3, "--data-path", colours, "--output-dir"]
    output = command(
        "study", tmp_path / "s.yaml", *flags, tmp_path, faults="cuda-graph=frozen_rate"
    )
    assert output.count("Tuning tiny") == 1 and "Table 1" in output
    assert "cuda-graph: rejected" in (tmp_path / "tiny/baseline/seed0/train.log").read_text()
    for seed in (0, 1):
        assert (
            RunFolder(tmp_path / f"tiny/baseline/seed{seed}").record().launches[0].form == GRAPHED
        )


class TestChoice:
    """With made-up trials, in which every added setting is faster but autotuning is not."""

    @pytest.fixture(autouse=True)
    def tried(self, monkeypatch):
        forms = []

        def in_child(tuner, task, form=Form()):  # noqa: B008
            forms.append(form)
            speed = 10 + form.channels_last + form.compile + form.cuda_graph + form.bias_map
            speed -= form.autotune + form.stock_operators
            return trial.Trial({"step": {"w": torch.ones(3).numpy()}}, None, trial.Speed(speed, 1))

        monkeypatch.setattr(Tuner, "_in_child", in_child)
        return forms

    def choose(self, steps=STEPS_WORTH_TUNING, earlier=None, **settings):
        device = torch.device(settings.pop("device", "cuda:0"))
        launches = [describe_launch(device, (0, 0), earlier)] if earlier else []
        config = TrainConfig(model="tiny", **settings)
        return str(choose_form(config, device, steps, launches, print))

    def test_the_fastest_is_kept_for_the_same_step_alone(self, tried):
        assert self.choose(steps=10) == "plain" and not tried
        assert self.choose() == "channels-last + compile + cuda-graph"
        assert len(set(tried)) == 8 + 2
        tried.clear()
        assert self.choose(lr=0.5, seed=1) == self.choose(steps=10) == self.choose()
        assert self.choose(steps=10, compile=False) == "channels-last + cuda-graph"
        for other in {"amp": True}, {"batch_size": 8}, {"variant": "reflect"}, {"opt": "adamw"}:
            assert self.choose(steps=10, **other) == "plain"
        assert not tried
        assert self.choose(variant="pad-channel").endswith("bias-map")

    def test_timing_never_chooses_where_bits_repeat(self, tried):
        assert self.choose(use_deterministic_algorithms=True) == "channels-last"
        assert self.choose(device="cpu", cuda_graph=True) == "channels-last + bias-map"
        assert not tried

    def test_a_resumed_run_keeps_its_form(self, tried):
        assert self.choose(earlier=GRAPHED) == str(GRAPHED) and not tried
        assert self.choose(earlier=GRAPHED, cuda_graph=False) == "channels-last + compile"
        assert self.choose(earlier=Form(), steps=10) == "plain"
        assert self.choose(earlier=Form()) == "channels-last + compile + cuda-graph"

    def test_a_run_goes_on_when_tuning_fails(self, monkeypatch, capsys):
        def fail(*_):
            raise PadChannelError("It crashed.")

        monkeypatch.setattr(Tuner, "_in_child", fail)
        assert self.choose() == "plain"
        assert "Tuning failed" in capsys.readouterr().out

    def test_a_damaged_or_unwritable_cache_costs_only_time(self, tmp_path, monkeypatch):
        best = self.choose()
        for file in tmp_path.glob("cache/tuning/*"):
            file.write_text('[{"form": 3')
        assert self.choose() == best
        monkeypatch.setenv("PADCHANNEL_CACHE", "/dev/null/cache")
        assert self.choose() == best
