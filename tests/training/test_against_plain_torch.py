"""Our loop against one made of torch's own parts, from the same weights and batches."""

import argparse

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn, optim
from torch.optim import lr_scheduler, swa_utils
from torchvision import transforms
from torchvision.transforms import v2

from padchannel import ImageLoader
from padchannel.config import TrainConfig
from padchannel.data.presets import EvalPreset, TrainPreset
from padchannel.runs.folder import RunFolder
from padchannel.training.loop import learning_rate
from padchannel.training.step import seed_generators
from tests.helpers import TinyNet, cli, load, metrics

NORMALISE = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def plain_optimizer(model, c):
    decays = {}
    for name, parameter in model.named_parameters():
        special = [
            (3, name == "class_token", c.transformer_embedding_decay),
            (2, name.endswith("bias"), c.bias_weight_decay),
            (1, name.startswith("norm"), c.norm_weight_decay),
            (0, True, c.weight_decay),
        ]
        kind = next((rank, decay) for rank, fits, decay in special if fits and decay is not None)
        decays.setdefault(kind, []).append(parameter)
    groups = [{"params": decays[kind], "weight_decay": kind[1]} for kind in sorted(decays)]
    if c.opt == "adamw":
        return optim.AdamW(groups, c.lr)
    if c.opt == "rmsprop":
        return optim.RMSprop(groups, c.lr, momentum=c.momentum, eps=0.0316, alpha=0.9)
    return optim.SGD(groups, c.lr, c.momentum, nesterov=c.opt == "sgd_nesterov")


def plain_scheduler(optimizer, c):
    warmup = c.lr_warmup_epochs
    if c.lr_scheduler == "steplr":
        main = lr_scheduler.StepLR(optimizer, c.lr_step_size, c.lr_gamma)
    elif c.lr_scheduler == "exponentiallr":
        main = lr_scheduler.ExponentialLR(optimizer, c.lr_gamma)
    else:
        main = lr_scheduler.CosineAnnealingLR(optimizer, c.epochs - warmup, c.lr_min)
    if not warmup:
        return main
    kind = lr_scheduler.LinearLR if c.lr_warmup_method == "linear" else lr_scheduler.ConstantLR
    first = kind(optimizer, c.lr_warmup_decay, total_iters=warmup)
    return lr_scheduler.SequentialLR(optimizer, [first, main], [warmup])


def plain_loop(c):
    """Yields each epoch's results, and a checkpoint in the reference script's form."""
    device = torch.empty(0, device=c.device).device
    torch.manual_seed(c.seed)
    model = TinyNet(3).to(device)
    optimizer = plain_optimizer(model, c)
    scheduler = plain_scheduler(optimizer, c)
    scaler = torch.amp.GradScaler(device.type, enabled=c.amp and c.amp_dtype == "float16")
    criterion = nn.CrossEntropyLoss(label_smoothing=c.label_smoothing)
    rate = min(1, (1 - c.model_ema_decay) * c.batch_size * c.model_ema_steps / c.epochs)
    ema = swa_utils.AveragedModel(
        model, device, lambda mean, new, _: (1 - rate) * mean + rate * new, use_buffers=True
    )
    alphas = {v2.MixUp: c.mixup_alpha, v2.CutMix: c.cutmix_alpha}
    mixers = [kind(alpha=alpha, num_classes=3) for kind, alpha in alphas.items() if alpha]
    erase = transforms.RandomErasing(c.random_erase) if c.random_erase else nn.Identity()
    options = {"batch_size": c.batch_size, "seed": c.seed, "workers": 0}
    batches = ImageLoader(c.data_path, "train", preset=TrainPreset(32), **options)
    val_batches = list(ImageLoader(c.data_path, "val", preset=EvalPreset(32, 32), **options))
    val_images, val_labels = (torch.cat(part).to(device) for part in zip(*val_batches, strict=True))

    for epoch in range(c.epochs):
        model.train()
        total = 0
        for step, (images, labels) in enumerate(batches):
            seed_generators(device, c.seed, epoch, step, 0)
            images = torch.stack([erase(NORMALISE(image.contiguous() / 255)) for image in images])
            if mixers:
                images, labels = mixers[torch.randint(len(mixers), ())](images, labels)
            with torch.autocast(device.type, getattr(torch, c.amp_dtype), enabled=c.amp):
                loss = criterion(model(images.to(device)), labels.to(device))
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            if c.clip_grad_norm:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), c.clip_grad_norm)
            scaler.step(optimizer)
            scaler.update()
            if step % c.model_ema_steps == 0:
                ema.update_parameters(model)
                if epoch < c.lr_warmup_epochs:
                    ema.n_averaged.fill_(0)
            total += loss.item() * len(images)
        results = {"lr": optimizer.param_groups[0]["lr"], "train_loss": total / 30}
        scheduler.step()
        logits = model.eval()(NORMALISE(val_images / 255))
        results["val_loss"] = criterion(logits, val_labels).item()
        results["val_acc1"] = 100 * (logits.argmax(1) == val_labels).sum().item() / 15
        parts = {"model": model, "optimizer": optimizer, "lr_scheduler": scheduler}
        parts |= {"model_ema": ema} if c.model_ema else {}
        arguments = argparse.Namespace(**c.recipe(), model="tiny", distributed=False)
        checkpoint = {name: part.state_dict() for name, part in parts.items()}
        yield results, checkpoint | {"epoch": epoch, "args": arguments}


def assert_close(ours, theirs, tolerance=2e-5):
    counted = [key for key in theirs if not key.endswith("num_batches_tracked")]
    ours, theirs = ({key: state[key].cpu() for key in counted} for state in (ours, theirs))
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    "flags",
    [
        "--wd 0.01 --lr-step-size 2",
        "--momentum 0",
        "--opt sgd_nesterov --lr-scheduler exponentiallr --lr-gamma 0.5",
        "--opt rmsprop --lr 0.003 --lr-warmup-epochs 1",
        "--opt adamw --lr 0.003 --wd 0.1",
        "--lr-scheduler cosineannealinglr --lr-min 0.01 --lr-warmup-epochs 1",
        "--lr-warmup-epochs 2 --lr-warmup-method linear",
        "--norm-weight-decay 0.1 --bias-weight-decay 0.2 --transformer-embedding-decay 0.3",
        "--clip-grad-norm 0.05",
        "--label-smoothing 0.2",
        "--mixup-alpha 0.5",
        "--cutmix-alpha 1",
        "--mixup-alpha 0.5 --cutmix-alpha 1 --random-erase 0.6 --label-smoothing 0.1",
        "--model-ema --model-ema-steps 2 --model-ema-decay 0.95 --lr-warmup-epochs 1",
        "--amp --wd 0.01",
        "--amp-dtype bfloat16",
        "--amp --clip-grad-norm 0.05",
    ],
)
def test_loops_agree(train, tmp_path, monkeypatch, device, flags):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    run = tmp_path / "run"
    assert (
        train("--output-dir", run, "--seed", 1, "--epochs", 4, "--device", device, *flags.split())
        == 0
    )
    results, checkpoints = zip(*plain_loop(RunFolder(run).config()), strict=True)
    tolerance = 5e-3 if "--amp" in flags else 2e-5 if device == "cpu" else 2e-4
    tolerance *= 8 if "bfloat16" in flags else 1  # which has three bits fewer

    for ours, theirs in zip(metrics(run), results, strict=True):
        assert {key: ours[key] for key in theirs} == pytest.approx(theirs, rel=tolerance)
    assert_close(load(run)["model"], checkpoints[-1]["model"], tolerance)
    if "--model-ema" in flags:
        assert_close(load(run)["model_ema"], checkpoints[-1]["model_ema"], tolerance)


@pytest.mark.parametrize(
    "recipe",
    [
        {"lr_step_size": 2, "norm_weight_decay": 0.1, "bias_weight_decay": 0.0},
        {"opt": "adamw", "lr": 0.003, "model_ema": True, "model_ema_decay": 0.999},
    ],
)
def test_the_references_checkpoint_resumes(colours, tiny_model, tmp_path, capsys, recipe):
    sizes = {"train_crop_size": 32, "val_resize_size": 32, "val_crop_size": 32}
    config = TrainConfig(data_path=colours, device="cpu", seed=1, epochs=4, **sizes, **recipe)
    file = tmp_path / "checkpoint.pth"
    for _, checkpoint in plain_loop(config):
        if checkpoint["epoch"] == 1:
            torch.save(checkpoint, file)

    command = ["train", "--data-path", colours, "--device", "cpu", "--output-dir", tmp_path]
    assert cli(*command) == 2
    assert "would overwrite its checkpoint.pth" in capsys.readouterr().err
    assert cli(*command, "--resume", file, "--lr", 0.5) == 2
    assert "and is now 0.5" in capsys.readouterr().err
    assert cli(*command, "--resume", file, "--seed", 1) == 0

    assert [entry["epoch"] for entry in metrics(tmp_path)] == [2, 3]
    assert RunFolder(tmp_path).record().first_epoch == 2
    assert_close(load(tmp_path)["model"], checkpoint["model"])
    if config.model_ema:
        assert_close(load(tmp_path)["model_ema"], checkpoint["model_ema"])


def test_two_reference_runs_never_share_a_folder(train, colours, tmp_path, capsys):
    sizes = {"train_crop_size": 32, "val_resize_size": 32, "val_crop_size": 32}
    for seed in (1, 2):
        config = TrainConfig(
            data_path=colours, device="cpu", seed=seed, epochs=2, batch_size=8, **sizes
        )
        torch.save(next(plain_loop(config))[1], tmp_path / f"{seed}.pth")
    assert [train("--resume", file) for file in ("1.pth", "1.pth", "2.pth")] == [0, 0, 2]
    assert "2.pth is not part of" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:.*lr_scheduler.step")
@given(
    st.builds(
        TrainConfig,
        epochs=st.integers(7, 40),
        lr=st.floats(0.01, 1),
        lr_min=st.floats(0, 0.01),
        lr_gamma=st.floats(0.1, 1),
        lr_step_size=st.integers(1, 9),
        lr_scheduler=st.sampled_from(["steplr", "cosineannealinglr", "exponentiallr"]),
        lr_warmup_epochs=st.integers(0, 6),
        lr_warmup_method=st.sampled_from(["constant", "linear"]),
        lr_warmup_decay=st.floats(0.001, 1),
    )
)
def test_schedules_are_torchs(config):
    optimizer = optim.SGD([nn.Parameter(torch.ones(1))], config.lr)
    scheduler = plain_scheduler(optimizer, config)
    for epoch in range(config.epochs):
        assert learning_rate(config, epoch) == pytest.approx(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
