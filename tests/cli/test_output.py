import pandas as pd
import pytest

from partialbayes.cli.output import OutputFolder


def test_only_unchanged_results_are_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for text in ("first", "second"):
        OutputFolder(tmp_path, ["report.html"]).write({"report.html": text})
    assert (tmp_path / "report.html").read_text() == "second"
    (tmp_path / "report.html").write_text("annotated")
    for name in ("report.html", "notes.txt"):
        with pytest.raises(ValueError, match="not an unchanged result"):
            OutputFolder(tmp_path, [name])
    assert (tmp_path / "report.html").read_text() == "annotated"
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_an_interrupted_run_leaves_the_old_results_whole(tmp_path):
    class Interrupted:
        def savefig(self, path, dpi):
            path.write_text("half")
            raise KeyboardInterrupt

    folder = OutputFolder(tmp_path, ["a.html", "b.png"])
    folder.write({"a.html": "old"})
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(KeyboardInterrupt):
        folder.write({"a.html": "new", "b.png": Interrupted()})
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_spreadsheet_runs_no_formula(tmp_path):
    table = pd.DataFrame({"=1+1": [-1.5], "note": ["@x"]}, index=pd.Index(["-a"], name="name"))
    OutputFolder(tmp_path, ["t.csv"]).write({"t.csv": table})
    lines = (tmp_path / "t.csv").read_text(encoding="utf-8-sig").splitlines()
    assert lines == ["name,'=1+1,note", "'-a,-1.5,'@x"]
