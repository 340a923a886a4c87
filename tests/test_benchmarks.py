import json

from tests.helpers import finish, spawn


def test_the_training_benchmark_runs_in_parts_at_a_tiny_size(tmp_path):
    out = tmp_path / "speed.json"
    command = ["-m", "benchmarks.training", "--device", "cpu", "--models", "resnet18", "--out", out]
    command += ["--crop", 8, "--batch-size", 2, "--images", 16, "--seconds", 0, "--rounds", 1]
    command += ["--precisions", "fp32"]
    finish(spawn(*command, "--implementations", "reference"))
    [first] = json.loads(out.read_text())["runs"]
    output = finish(spawn(*command, "--minutes", 9))

    runs = json.loads(out.read_text())["runs"]
    names = ["reference", "padchannel", "padchannel+pad-channel", "tuned"]
    assert [run["implementation"] for run in runs] == names
    assert runs[0] == first
    assert all(run["images_per_second"] > 0 for run in runs)
    assert "padchannel at fp32 against tuned at fp32: resnet18" in output
