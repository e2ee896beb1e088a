"""Every example in the manual, and every notebook, runs."""

import inspect
import re
import shlex
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import nbclient
import nbformat
import pytest

import partialbayes as pb

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    for folder in ("models", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, scratch, command):
    names = {"__name__": "__main__"}
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.S | re.M):
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
        for line in block.replace("\\\n", " ").splitlines():
            if language == "sh" and line.startswith("partialbayes "):
                seed = [] if "--seed" in line or " borrow " in line else ["--seed", 1]
                found = command(*shlex.split(line, comments=True)[1:], *seed)
                assert found.status == 0, f"{line}\n{found.out}{found.err}"


@pytest.mark.parametrize("page", [*PAGES, *NOTEBOOKS], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([\w./-]+\.\w+)[#)]", page.read_text()):
        assert (page.parent / link).exists(), link


def test_every_public_name_is_in_the_api():
    packages = [pb, pb.borrowing, pb.checks, pb.modular, pb.studies, pb.decisions, pb.suite]
    public = {n for p in packages for n in p.__all__ if not inspect.ismodule(getattr(p, n))}
    assert public <= set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_has_outputs_and_runs(path, scratch, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    (scratch / "notebooks").mkdir()
    monkeypatch.chdir(scratch / "notebooks")
    monkeypatch.delenv("MPLBACKEND")
    nbclient.execute(notebook, timeout=300)
