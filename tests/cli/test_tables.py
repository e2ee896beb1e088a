"""A file as people really save it gives the clean file's numbers, or says why not."""

from argparse import ArgumentParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from partialbayes.cli import options
from partialbayes.cli.tables import open_table

CLEAN = "id,dose,durée\na,1.5,-2\nb,2.25,30\nc,0.5,4\n"
NUMBERS = [[1.5, 2.25, 0.5], [-2, 30, 4]]


def read(path, *flags, columns=("dose", "durée")):
    parser = ArgumentParser()
    options.add_table(parser)
    table = open_table(parser.parse_args([str(path), *flags]), columns)
    return [table.numbers(name).tolist() for name in columns]


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    def write(text, encoding="utf-8"):
        path = tmp_path_factory.mktemp("table") / "data.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Doses, by patient\n\n" + CLEAN,
        CLEAN.replace("\nb", "\n\n,,\nb") + "\n,,\n",
        CLEAN.replace(",", " , "),
        CLEAN.replace("dose,durée", "DOSE,Duree"),
        CLEAN.replace("é", "e\u0301").replace("-", "−"),
        CLEAN.replace("1.5", '"1.5"').replace("a,", '"Smith, J",'),
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_text_as_people_save_it(save, text):
    assert read(save(text)) == NUMBERS


def test_other_formats(save, tmp_path):
    frame = pd.read_csv(save(CLEAN))
    frame.to_parquet(tmp_path / "data.parquet")
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
    assert read(tmp_path / "data.parquet") == read(tmp_path / "data.xlsx") == NUMBERS
    assert read(save(CLEAN, "cp1252"), "--encoding", "cp1252") == NUMBERS


def test_two_sheets_that_fit_need_a_choice(save, tmp_path):
    frame = pd.read_csv(save(CLEAN))
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        frame.iloc[:1].to_excel(book, sheet_name="Old")
        frame.to_excel(book, sheet_name="New")
    with pytest.raises(ValueError, match=r"'Old', 'New'.*--sheet"):
        read(tmp_path / "data.xlsx")
    assert read(tmp_path / "data.xlsx", "--sheet", "new") == NUMBERS


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("dose", "amount"), "no column 'dose'; its columns are 'id', 'amount', 'dur"),
        (CLEAN.replace("2.25", "high"), "column 'dose', row 3: 'high' is not a number"),
        ("Title\n" + CLEAN.replace("2.25", ""), "1 missing value.*row 4"),
        (CLEAN.replace("30", "NA"), "'durée' has 1 missing value"),
        (CLEAN.replace(",30", ""), "'durée' has 1 missing value"),
        (CLEAN.replace("2.25", "2,25"), "row 3 has more cells"),
        (CLEAN.replace("30", "1e999"), "row 3: '1e999' is not finite"),
        (CLEAN + "Total,4.25,32\n", "row 5 .* looks like a summary"),
        (CLEAN.replace("id", "Dose").replace(",dose", ",DOSE"), "both named"),
        ("dose;durée\n1,250;2\n", "decimal mark or a thousands mark"),
        ("dose\tdurée\n1.234\t1\n1,5\t2\n", "row 2: '1.234' could hold a decimal mark"),
        ("dose,durée\n", "no rows below its header"),
        ("", "no header row"),
    ],
)
def test_doubtful_files_name_the_cause(save, text, words):
    with pytest.raises(ValueError, match=words):
        read(save(text))


def test_the_user_settles_the_mark_and_the_encoding(save):
    path = save("dose;durée\n1,250;2\n")
    assert read(path, "--decimal", ",") == [[1.25], [2]]
    assert read(path, "--decimal", ".") == [[1250], [2]]
    with pytest.raises(ValueError, match="--encoding"):
        read(save(CLEAN, "cp1252"))


@pytest.mark.parametrize("last", [1.5, "1,5"])
def test_a_workbooks_numbers_keep_their_values(tmp_path, last):
    pd.DataFrame({"dose": [1.234, 2.345, last]}).to_excel(tmp_path / "data.xlsx", index=False)
    found = read(tmp_path / "data.xlsx", "--decimal", ",", columns=["dose"])
    assert found == [[1.234, 2.345, 1.5]]


def test_a_missing_label_is_not_a_group(save, command):
    path = save("y,g\n1,a\n2,a\n3,NA\n4,NA\n")
    flags = ["--column", "y", "--groups", "g", "--shape", "1", "--rate", "1", "--no-report"]
    assert "'g' has 2 missing value" in command("fit", "heteroscedastic-anova", path, *flags).err


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=20))
def test_every_digit_survives(save, values):
    pairs = np.column_stack([values, values[::-1]])
    text = "dose,durée\n" + "".join(f"{x!r},{z!r}\n" for x, z in pairs.tolist())
    assert read(save(text)) == pairs.T.tolist()
