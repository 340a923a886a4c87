import argparse
import os
import shutil

import pytest
import safetensors.torch
import torch
import torchvision

from padchannel.data.dataset import open_split
from padchannel.data.index.classes import imagenet_classes, label_for_model
from padchannel.errors import InputError
from padchannel.evaluation.scoring import Predictor, score
from padchannel.evaluation.weights import load_weights, rebuild
from padchannel.hardware.distributed import Group
from padchannel.nn.models import build_model
from padchannel.runs.record import Form
from tests.helpers import cli, load, make_dataset, metrics

SIZES = ["--val-resize-size", 32, "--val-crop-size", 32]


@pytest.fixture
def evaluate(capsys, colours):
    def evaluate(checkpoint, *flags, status=0):
        command = [
            "evaluate",
            "--checkpoint",
            checkpoint,
            "--data-path",
            colours,
            "--device",
            "cpu",
        ]
        assert cli(*command, *flags) == status
        printed = capsys.readouterr()
        return (printed.err if status else printed.out).splitlines()[-1]

    return evaluate


@pytest.fixture
def run(train, tmp_path):
    flags = ["--pad-channel", "--seed", 1, "--epochs", 4, "--model-ema", "--model-ema-steps", 1]
    train("--output-dir", "run", *flags)
    return tmp_path / "run"


def result(acc1):
    return f"Acc@1 {acc1:.3f} Acc@5 100.000"


def test_a_run_gives_its_best_and_a_file_its_own(run, evaluate):
    history = metrics(run)
    assert evaluate(run).endswith(result(max(entry["val_acc1"] for entry in history)))
    assert evaluate(run / "checkpoint.pth") == f"Test:  {result(history[-1]['val_acc1'])}"
    averaged = evaluate(run / "checkpoint.pth", "--model-ema")
    assert averaged == f"Test: EMA {result(history[-1]['ema_val_acc1'])}"


@pytest.mark.parametrize("averaged", [False, True])
def test_a_report_says_whether_it_scored_the_moving_average(run, evaluate, tmp_path, averaged):
    evaluate(run, "--out", "out", *["--model-ema"] * averaged)
    report = " ".join((tmp_path / "out/report.md").read_text().split())
    assert ("with moving averages" in report) == averaged


@pytest.mark.parametrize("flag", ["--resume", "--weights"])
def test_test_only(run, colours, capsys, flag):
    command = ["train", "--test-only", flag, run / "checkpoint.pth", "--data-path", colours]
    assert cli(*command, "--device", "cpu") == 0
    assert result(metrics(run)[-1]["val_acc1"]) in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.parametrize(
    "form", ["bare", "module.", "_orig_mod.module.", "reference", "safetensors"]
)
def test_other_programs_checkpoints(run, evaluate, tmp_path, form):
    weights, file, flags = load(run)["model"], tmp_path / "theirs.pth", ["--model", "tiny", *SIZES]
    if form == "safetensors":
        file = file.with_suffix(".safetensors")
        safetensors.torch.save_file(weights, file)
    elif form == "reference":
        arguments = argparse.Namespace(model="tiny", val_resize_size=32, val_crop_size=32)
        torch.save({"model": weights, "epoch": 3, "args": arguments}, file)
        flags = []
    else:
        prefix = form.replace("bare", "")
        torch.save({prefix + key: value for key, value in weights.items()}, file)
    assert evaluate(file, *flags).endswith(result(metrics(run)[-1]["val_acc1"]))


def test_classes_are_matched_by_name(run, evaluate, colours, tmp_path):
    """Each class alone, as a bare folder, scores its share of the whole."""
    shares = []
    for folder in (colours / "val").iterdir():
        shutil.copytree(folder, tmp_path / folder.name / folder.name)
        shares.append(float(evaluate(run, "--data-path", tmp_path / folder.name).split()[2]))
    assert evaluate(run).endswith(result(sum(shares) / 3))


def test_the_papers_models_are_recognised_and_others_asked_for(tmp_path, evaluate):
    torch.save(build_model("resnet18", 3, "pad-channel").state_dict(), tmp_path / "a.pth")
    trained = rebuild(load_weights(tmp_path / "a.pth"))
    assert (trained.name, trained.variant, trained.outputs) == ("resnet18", "pad-channel", 3)
    torch.save(build_model("squeezenet1_1").state_dict(), tmp_path / "b.pth")
    assert "Add --model" in evaluate(tmp_path / "b.pth", status=2)


def test_a_contradicted_model_is_refused(run, evaluate):
    assert "has model tiny, not resnet18" in evaluate(run, "--model", "resnet18", status=2)


def test_loading_runs_no_code(tmp_path, evaluate):
    class MakesAFolder:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "made"),)

    torch.save({"model": MakesAFolder()}, tmp_path / "code.pth")
    assert "could run code" in evaluate(tmp_path / "code.pth", status=2)
    assert not (tmp_path / "made").exists()


def test_a_newer_format_asks_for_an_upgrade(run, evaluate):
    torch.save(load(run) | {"format_version": 2}, run / "best.pth")
    assert "Upgrade padchannel" in evaluate(run, status=2)


def test_labels_for_weights_that_name_no_classes(tmp_path):
    def labels(classes, outputs, order=None):
        root = tmp_path / f"{len(list(tmp_path.iterdir()))}"
        index = open_split(make_dataset(root, classes, train=1, val=1), "val")
        relabelled, _ = label_for_model(index, outputs, None, order)
        pairs = zip(index.labels, relabelled.labels, strict=True)
        found = {index.classes[old]: new for old, new in pairs}
        return [found[name] for name in classes]

    assert labels([imagenet_classes()[i] for i in (7, 999)], 1000) == [7, 999]
    assert labels(["2", "10"], 11, "numeric") == [2, 10]
    assert labels(["2", "10"], 11, "text") == [3, 2]
    assert labels(["0", "2"], 3) == [0, 2]
    with pytest.raises(InputError, match="--class-order numeric"):
        labels(["2", "10"], 11)
    with pytest.raises(InputError, match="1,000 outputs"):
        labels(["cat", "dog"], 1000)


def test_published_weights_bring_their_own_preset(tmp_path, monkeypatch, capsys):
    published = torchvision.models.ShuffleNet_V2_X1_5_Weights
    weights = build_model("shufflenet_v2_x1_5").state_dict()
    monkeypatch.setattr(published, "get_state_dict", lambda *_, **__: weights)
    data = make_dataset(tmp_path, imagenet_classes()[:2], train=1, val=1)
    flags = ["--model", "shufflenet_v2_x1_5", "--weights", "ShuffleNet_V2_X1_5_Weights.DEFAULT"]
    assert cli("train", "--test-only", *flags, "--data-path", data, "--device", "cpu") == 0
    assert "resized to 232" in capsys.readouterr().out


def test_fine_tuning_on_other_classes_gets_a_new_head(run, train, tmp_path):
    make_dataset(tmp_path / "other", classes=("a", "b", "c"))
    flags = ["--pad-channel", "--weights", run / "checkpoint.pth", "--lr", 0]
    train(*flags, "--output-dir", "same")
    train(*flags, "--output-dir", "new", "--data-path", "other")
    before, same, new = (load(tmp_path / name)["model"] for name in ("run", "same", "new"))
    assert torch.equal(same["fc.weight"], before["fc.weight"])
    assert torch.equal(new["conv2.weight"], before["conv2.weight"])
    assert not torch.equal(new["fc.weight"], before["fc.weight"])


def test_a_published_resnet18_has_its_known_accuracy(shared_data, published_resnet18, evaluate):
    line = evaluate(published_resnet18, "--data-path", shared_data / "imagenet-sample")
    assert line.endswith("Acc@1 82.800 Acc@5 94.800")


def test_top_1_and_top_5_are_ranks_among_many_classes():
    """The true classes rank first to eighth, so one is right at top-1 and five at top-5."""
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3, 8))
    torch.nn.init.zeros_(model[1].weight)
    model[1].bias.data = torch.tensor([3.0, 7, 1, 5, 0, 6, 2, 4])
    batches = zip(torch.zeros(8, 3, 1, 1).byte().split(3), torch.arange(8).split(3), strict=True)
    scores = score(Predictor(model, Form(), 3), batches, Group())
    assert (scores.acc1, scores.acc5) == (12.5, 62.5)


@pytest.mark.parametrize(
    ("flags", "averaged"),
    [
        ("--resume", False),
        ("--model-ema --resume", True),
        ("--weights", False),
        ("--model-ema --weights", True),
    ],
)
def test_test_only_scores_the_weights_that_it_names(run, colours, capsys, flags, averaged):
    saved = load(run)
    saved["model_ema"]["module.fc.bias"][0] = 1e6  # so that the average always answers "blue"
    torch.save(saved, run / "checkpoint.pth")
    plain = metrics(run)[-1]["val_acc1"]
    assert result(plain) != result(100 / 3)
    assert (
        cli(
            "train",
            "--test-only",
            *flags.split(),
            run / "checkpoint.pth",
            "--data-path",
            colours,
            "--device",
            "cpu",
        )
        == 0
    )
    expected = f"Test: EMA {result(100 / 3)}" if averaged else f"Test:  {result(plain)}"
    assert capsys.readouterr().out.splitlines()[-1] == expected
