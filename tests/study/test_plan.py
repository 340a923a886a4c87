import pytest

from padchannel.config import TrainConfig
from padchannel.config_files import SHIPPED, read_config
from padchannel.errors import InputError
from padchannel.study.forecast import IMAGENET, Forecast, Forecaster, Pace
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


@pytest.mark.parametrize("name", ["demo", "fashion-mnist", "padding-methods"])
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
        (AXES + "seeds: [1]", {"seeds": ["2"]}, "has no seed 2"),
        (AXES + f"seeds: {list(range(10_001))}", {}, "10,000 runs"),
        ("models: [../up]\nvariants: [baseline]\nseeds: [1]", {}, "model is '../up'"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_bad_studies_are_refused(plan, text, only, message):
    with pytest.raises(InputError, match=message):
        plan(text, **only)


def test_forecast_totals():
    forecast = Forecast([6, 1, 3, 4], [Pace(1, seconds, 0, False) for seconds in (1, 2, 1, 1)])
    assert (forecast.seconds(1), forecast.seconds(2)) == (15, 9)


def test_forecast_of_disk(monkeypatch, tmp_path):
    monkeypatch.setattr(Forecaster, "_time", lambda *_: Pace(1, 1, 10, False))
    runs = read_plan("paper", {"output_dir": tmp_path}, {"seeds": ["0"]}).runs
    runs[0].folder.path.mkdir(parents=True)
    (runs[0].folder.path / "best.pth").touch()
    assert Forecaster(["cpu"], IMAGENET, tune=False).new_bytes(runs, devices=2) == 150 + 20
