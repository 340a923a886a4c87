"""The paper's tables, from its 40 accuracies and the models."""

import pytest

from tests.analysis.helpers import PUBLISHED, analyse, table


@pytest.fixture(scope="module")
def paper():
    (section,) = analyse(PUBLISHED).sections
    return section


def test_table_1(paper):
    rows = table(paper, "table1")
    assert rows["ResNet50"][:5] == ["76.286%", "76.436%", "76.372%", "76.638%", "76.428%"]
    assert [(name, " ".join(row[5:])) for name, row in rows.items()] == [
        ("VGG11-BN", "71.071% – 0.165% – –"),
        ("VGG11-BN-PC", "71.070% -0.000% 0.099% -0.066% 0.5018"),
        ("VGG16-BN", "74.218% – 0.149% – –"),
        ("VGG16-BN-PC", "74.240% +0.023% 0.103% -0.046% 0.3928"),
        ("ResNet18", "70.301% – 0.126% – –"),
        ("ResNet18-PC", "70.321% +0.020% 0.113% -0.013% 0.3988"),
        ("ResNet50", "76.432% – 0.130% – –"),
        ("ResNet50-PC", "76.640% +0.208% 0.097% -0.032% 0.0104"),
    ]


def test_table_2(paper):
    assert table(paper, "table2") == {
        "VGG11-BN": ["132.9M", "132.9M", "+576", "+0.0004%"],
        "VGG16-BN": ["138.4M", "138.4M", "+576", "+0.0004%"],
        "ResNet18": ["11.7M", "11.7M", "+3,136", "+0.027%"],
        "ResNet50": ["25.6M", "25.6M", "+3,136", "+0.012%"],
    }


def test_table_3(paper):
    assert table(paper, "table3") == {
        "VGG11-BN": ["7.66", "7.69", "+0.03", "+0.377%"],
        "VGG16-BN": ["15.55", "15.58", "+0.03", "+0.186%"],
        "ResNet18": ["1.83", "1.86", "+0.04", "+2.155%"],
        "ResNet50": ["4.13", "4.17", "+0.04", "+0.952%"],
    }


def test_exact_costs(paper):
    assert table(paper, "exact-costs") == {
        "VGG11-BN": ["132,868,840", "132,869,416", "7,658,538,984", "7,687,440,360"],
        "VGG16-BN": ["138,365,992", "138,366,568", "15,550,320,616", "15,579,221,992"],
        "ResNet18": ["11,689,512", "11,692,648", "1,825,313,768", "1,864,651,752"],
        "ResNet50": ["25,557,032", "25,560,168", "4,132,436,968", "4,171,774,952"],
    }


def test_what_the_paper_does_not_report(paper):
    rows = table(paper, "statistics")
    assert [row[4] for row in rows.values()] == ["0.173", "0.245", "0.419", "0.296"]
    assert rows["ResNet50-PC"][:4] == ["+0.208%", "+0.041 to +0.376", "0.0104", "0.042"]


def test_run_numbers_are_not_seeds(paper):
    assert {(each.pairs, each.paired_p) for each in paper.comparisons} == {(0, None)}


def test_only_resnet50_supports_a_gain(paper):
    supported = [text.split(":")[0] for text in paper.conclusions if "support a gain" in text]
    assert supported == ["ResNet50"]


def test_the_numbers_are_credited_only_while_they_are_the_papers(paper, tmp_path):
    assert "Juho Kim" in paper.group.description
    changed = tmp_path / PUBLISHED.name
    changed.write_text(PUBLISHED.read_text().replace("76.286", "76.287"))
    assert "Juho Kim" not in analyse(changed).sections[0].group.description
