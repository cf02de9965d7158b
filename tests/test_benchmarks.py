"""The benchmarks' entry point lists every script, and each still starts."""

import re
import sys

import pytest

from benchmarks.__main__ import main
from tests.toys import ROOT

SCRIPTS = sorted(path.stem for path in ROOT.glob("benchmarks/*/*.py") if '"__main__"' in path.read_text())


def listed(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["benchmarks"])
    main()
    return sorted(re.findall(r"^  ([a-z_]+)  ", capsys.readouterr().out, re.MULTILINE))


def test_the_list_has_every_script_and_every_command_of_the_docs(monkeypatch, capsys):
    assert listed(monkeypatch, capsys) == SCRIPTS
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    named = {name for page in pages for name in re.findall(r"-m benchmarks ([a-z_]+)", page.read_text())}
    assert named and named <= set(SCRIPTS)


@pytest.mark.parametrize("name", SCRIPTS)
@pytest.mark.filterwarnings("ignore:.* found in sys.modules")  # one script may import another
def test_a_script_answers_help(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["benchmarks", name, "--help"])
    with pytest.raises(SystemExit, match=r"^0$"):
        main()
    assert "usage:" in capsys.readouterr().out
