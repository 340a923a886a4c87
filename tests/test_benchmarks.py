import json

from tests.helpers import finish, spawn


def test_the_training_benchmark_runs_in_parts_at_a_tiny_size(tmp_path):
    out = tmp_path / "speed.json"
    command = ["-m", "benchmarks.training", "--device", "cpu", "--models", "resnet18", "--out", out]
    command += ["--crop", 8, "--batch-size", 2, "--images", 16, "--seconds", 0, "--rounds", 1]
    finish(spawn(*command, "--precisions", "fp32"))
    output = finish(spawn(*command, "--precisions", "amp"))

    runs = json.loads(out.read_text())["runs"]
    assert [(run["precision"], run["implementation"]) for run in runs] == [
        *[("fp32", name) for name in ("padchannel", "reference")],
        *[("amp", name) for name in ("padchannel", "reference", "tuned")],
    ]
    assert all(run["images_per_second"] > 0 for run in runs)
    assert "amp against reference at fp32: resnet18" in output
