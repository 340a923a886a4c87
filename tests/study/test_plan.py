import pytest

from padchannel.config import TrainConfig
from padchannel.config_files import SHIPPED, read_config
from padchannel.errors import InputError, PadChannelError
from padchannel.study.forecast import Pace, dry_run, total_seconds
from padchannel.study.plan import read_plan

AXES = "models: [resnet18]\nvariants: [baseline]\n"


@pytest.fixture
def plan(tmp_path):
    def plan(text, **only):
        (tmp_path / "study.yaml").write_text(text)
        return read_plan(tmp_path / "study.yaml", {}, only)

    return plan


@pytest.mark.parametrize(("name", "lr"), [("paper", 0.00125), ("paper-lr0.0125", 0.0125)])
def test_the_papers_studies(name, lr):
    plan = read_plan(name, {}, {})
    assert plan.root.name == name
    assert len({run.name for run in plan.runs}) == 40
    assert [run.config.seed for run in plan.runs] == sorted([0, 1, 2, 3, 4] * 8)
    for run in plan.runs:
        alone = TrainConfig.of(read_config(run.config.model) | {"lr": lr})
        assert run.config.recipe() == alone.recipe()


@pytest.mark.parametrize(
    "name", ["demo", "fashion-mnist", "padding-methods", "padding-methods-small", "quick"]
)
def test_the_other_shipped_studies_plan(name):
    assert len(read_plan(SHIPPED / f"{name}.yaml", {}, {}).runs) >= 6


def test_flags_narrow_and_override():
    only = {"models": ["ResNet50"], "seeds": ["3,1"], "variants": ["pad_channel"]}
    runs = read_plan("paper", {"amp": True}, only).runs
    assert [run.name for run in runs] == [f"resnet50/pad-channel/seed{n}" for n in (1, 3)]
    assert all(run.config.amp for run in runs)


@pytest.mark.parametrize("seeds", ["[1, 2]", "1, 2", "1 2", "1; 2", "\n- 1\n-\n- '2'"])
def test_lists_as_people_type_them(plan, seeds):
    assert [run.config.seed for run in plan(f"{AXES}Seeds: {seeds}").runs] == [1, 2]


@pytest.mark.parametrize(
    ("text", "only", "message"),
    [
        (AXES, {}, "seeds: a study needs this list"),
        (AXES + "seeds: 5", {}, r"\[0, 1, 2, 3, 4\]"),
        (AXES + "seeds: [1, 01]", {}, "1 is listed twice"),
        (AXES + "seeds: [0-4]", {}, "seed is '0-4'"),
        (AXES + "seed: 1", {}, "a study lists 'seeds'"),
        (AXES + "seeds: [1]\nresume: x", {}, "single run"),
        (AXES + "seeds: [1]\nsweep: {workers: [1, 2]}", {}, "not part of the recipe"),
        (AXES + "seeds: [1]\nsweep: {lr: [0.1, fast]}", {}, "sweep: lr is 'fast'"),
        (AXES + "seeds: [1]\nsweep: {lr: []}", {}, "needs a list"),
        (AXES + "seeds: [1]\nsweep: [lr]", {}, "the sweep holds no settings"),
        (AXES + f"seeds: [1]\nsweep: {{lr: &a {list(range(200))}, wd: *a}}", {}, "10,000 runs"),
        (AXES + f"seeds: {list(range(10_001))}", {}, "10,000 runs"),
        ("models: [../up]\nvariants: [baseline]\nseeds: [1]", {}, "model is '../up'"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_bad_studies_are_refused(plan, text, only, message):
    with pytest.raises(InputError, match=message):
        plan(text, **only)


def test_forecast_totals():
    assert (total_seconds([6, 2, 3, 4], 1), total_seconds([6, 2, 3, 4], 2)) == (15, 9)


def test_a_forecast_has_a_row_for_each_model_at_both_precisions(monkeypatch, tmp_path):
    class Timing:
        def __init__(self, task, config, dataset, *_):
            rate = 500 * (1 + config.amp)
            self.result = lambda _: Pace(rate, 864_000 / rate, 10**9, tuning_ahead=config.amp)

    monkeypatch.setattr("padchannel.study.forecast.Child", Timing)
    plan = read_plan("paper", {"output_dir": tmp_path}, {"seeds": ["0"]})
    plan.runs[0].folder.path.mkdir(parents=True)
    (plan.runs[0].folder.path / "best.pth").touch()
    _, table, *_, totals = dry_run(plan, ["cuda:0", "cuda:1"], {}, tune=False)
    rows = [" ".join(line.split()) for line in table.splitlines()[1:]]
    assert len(rows) == 5
    assert rows[0] == "resnet18 2 200 500 4.00 1,000 2.00* 3.0"
    assert rows[-1] == "Total 8 800 500 8.00 1,000 4.00* 15.0"
    assert "17.0 GB more" in totals and "about 8.0 days" in totals


def test_a_precision_that_was_not_asked_for_may_fail_its_timing(monkeypatch, tmp_path):
    class Timing:
        def __init__(self, task, config, *_):
            self.amp = config.amp

        def result(self, seconds):
            if self.amp:
                raise PadChannelError("It is too slow.")
            return Pace(500, 864)

    monkeypatch.setattr("padchannel.study.forecast.Child", Timing)
    plan = read_plan("paper", {"output_dir": tmp_path}, {"seeds": ["0"]})
    _, table, *_ = dry_run(plan, ["cpu"], {}, tune=False)
    assert " ".join(table.splitlines()[-1].split()) == "Total 8 800 500 8.00 - - 0.0"
    plan = read_plan("paper", {"output_dir": tmp_path, "amp": True}, {})
    with pytest.raises(PadChannelError, match="too slow"):
        list(dry_run(plan, ["cpu"], {}, tune=False))
