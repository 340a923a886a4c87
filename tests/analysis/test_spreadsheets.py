import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padchannel.analysis.names import parse_names
from padchannel.analysis.sources.spreadsheets import read_spreadsheet
from padchannel.errors import InputError
from tests.analysis.helpers import analyse, counted, write

HEADER = "model,variant,run,top1\n"
CLEAN = HEADER + (
    "vgg11_bn,baseline,1,71.276\nvgg11_bn,baseline,2,71.154\nvgg11_bn,pad-channel,1,70.94\n"
)
EXPECTED = [
    ("vgg11_bn", "baseline", 71.276),
    ("vgg11_bn", "baseline", 71.154),
    ("vgg11_bn", "pad-channel", 70.94),
]
FORMS = {
    "clean": CLEAN,
    "Excel": "\ufeff" + CLEAN.replace("\n", ",,\r\n") + ",,,,,\r\n",
    "European": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "title and footnote": f"My results, 2024\n\n{CLEAN}\nMeasured in May\n",
    "comment": CLEAN.replace("vgg11_bn,pad", "# now with PadChannel\nvgg11_bn,pad"),
    "two files joined": CLEAN.replace("vgg11_bn,pad", f"\ufeff{HEADER}vgg11_bn,pad"),
    "summary rows": CLEAN + "vgg11_bn,baseline,Mean,71.215\nAverage,,,71.1\n",
    "row typed twice": CLEAN + "vgg11_bn,baseline,1,71.276\n",
    "pandas index": ",model,variant,top1\n0,vgg11_bn,base,71.276\n1,vgg11_bn,base,71.154\n"
    "2,vgg11_bn,pc,70.94\n",
    "the paper's names": "Architecture,Best Top-1 (%)\nVGG11-BN,71.276%\nvgg 11 bn,71.154 %\n"
    'VGG11-BN-PC,"70,94%"\n',
    "the paper's layout": "Architecture,Run 1,Run 2,Mean\nVGG11-BN,71.276%,71.154%,71.215%\n"
    "VGG11-BN-PC,70.940%,–,70.940%\n",
    "a yes-or-no column": "Top1,Model,PadChannel\n71.276,vgg11_bn,FALSE\n71.154,vgg11_bn,no\n"
    "70.94,vgg11_bn,TRUE\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_are_read_alike(tmp_path, form):
    runs = counted(analyse(write(tmp_path / "results.csv", FORMS[form])))
    assert [(run.model, run.variant, run.best) for run in runs] == EXPECTED


def test_a_title_in_a_windows_encoding(tmp_path):
    path = tmp_path / "results.csv"
    path.write_text(f"Résultats\n{CLEAN}", encoding="cp1252")
    assert [run.best for run in read_spreadsheet(path)] == [71.276, 71.154, 70.94]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + "resnet50,baseline,1,76,286\n", "line 2: .*decimal commas"),
        (HEADER + "resnet50,baseline,1,0.76286\n", "line 2: .*fraction.*76.286%"),
        (HEADER + "resnet50,baseline,1,76286\n", "line 2: '76286' is not an accuracy"),
        (HEADER + "resnet50,baseline,1,inf\n", "line 2: 'inf' is not an accuracy"),
        (HEADER + "resnet50,baseline,1,#REF!\n", "line 2: '#REF!' is not an accuracy"),
        (HEADER + "resnet50,,1,76.2\n", "line 2: the variant is empty"),
        (HEADER + "ResNet50-PC,baseline,1,76.2\n", "line 2: .*says 'pad-channel'"),
        (CLEAN + ",baseline,3,71.0\n", "line 5: the model is empty"),
        (CLEAN + "vgg11_bn,baseline,1,71.0\n", "lines 2 and 5 give two accuracies"),
        (CLEAN + "vgg11_bn;baseline;3;71\n", "line 5: .*separator"),
        (CLEAN + "With AMP\nvgg11_bn,baseline,3,71.0\n", "'With AMP' .*another experiment"),
        (CLEAN + 'vgg11_bn,baseline,3,71.0,"a note\nvgg11_bn,baseline,4,71.0\n', "end of data"),
        ("model,run,top1\nresnet50,1,76.2\n", "which runs have PadChannel"),
        ("model,variant,epoch,top1\nresnet50,baseline,1,76.2\n", "epochs rather than runs"),
        ("model,variant,top1,accuracy\n", "could both be top1"),
        ("resnet50,baseline,1,76.2\n", "no header"),
        (HEADER, "no results"),
        ("", "empty"),
        (CLEAN.encode("utf-16").decode("latin-1"), "not UTF-8"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"results\.csv.*{cause}"):
        analyse(write(tmp_path / "results.csv", text))


def test_a_recipe_column_separates_groups(tmp_path):
    text = "model,variant,run,LR,top1\nresnet18,baseline,1,0.1,70\nresnet18,baseline,1,1e-2,60\n"
    report = analyse(write(tmp_path / "mine.csv", text + "resnet18,baseline,2,0.01,61\n"))
    groups = {each.group.name: each.arms[0].best for each in report.sections}
    assert groups == {"mine, lr=0.1": [70], "mine, lr=0.01": [60, 61]}


def test_rows_without_a_final_result_are_listed(tmp_path):
    rows = "resnet18,baseline,finished,70\nresnet18,baseline,running,50\nresnet18,baseline,,n/a\n"
    report = analyse(write(tmp_path / "mine.csv", f"model,variant,State,top1\n{rows}"))
    assert [run.best for run in counted(report)] == [70]
    assert ["unfinished" in each.reason for each in report.left_out] == [True, True]


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        ("ResNet-50", ("resnet50", "baseline")),
        ("ResNet50 + PadChannel", ("resnet50", "pad-channel")),
        ("ResNet50 (w/o PC)", ("resnet50", "baseline")),
        ("ResNet50 w/ PC", ("resnet50", "pad-channel")),
        ("ResNet18–PC-all", ("resnet18", "pad-channel-all")),
        ("ResNet18-partial-conv", ("resnet18", "partial-conv")),
        ("ConvNeXt-Base", ("convnext_base", "baseline")),
        ("a_b<c>&%", ("a_b<c>&%", "baseline")),
    ],
)
def test_names(typed, names):
    assert parse_names(typed, None) == names


@given(
    accuracies=st.lists(st.integers(1001, 100_000).map(lambda n: n / 1000), min_size=1, max_size=8),
    order=st.permutations(range(4)),
    separator=st.sampled_from(",;\t"),
    point=st.sampled_from(".,"),
    unit=st.sampled_from(["", "%", " %"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_dialect(tmp_path_factory, accuracies, order, separator, point, unit, quoting):
    rows = [["Model", "VARIANT", "run", "Top-1"]] + [
        ["ResNet50", "PadChannel", number, f"{top1}{unit}".replace(".", point)]
        for number, top1 in enumerate(accuracies)
    ]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerows([row[column] for column in order] for row in rows)
    runs = read_spreadsheet(write(tmp_path_factory.mktemp("csv") / "a.csv", text.getvalue()))
    assert [run.best for run in runs] == accuracies


@given(st.text(alphabet=',;"\n\r\t 1.%-#a\0é', max_size=40))
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    path = write(tmp_path_factory.mktemp("csv") / "a.csv", CLEAN + text)
    try:
        runs = read_spreadsheet(path)
    except InputError as error:
        assert "line" in str(error)
    else:
        assert [run.best for run in runs[:3]] == [71.276, 71.154, 70.94]
