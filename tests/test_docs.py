"""The examples in the manual run, each page's in order, and it lists every public name."""

import re
from pathlib import Path

import pytest

import pdectrl as pc

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)), {})
    printed = capsys.readouterr().out
    assert printed and "nan" not in printed


def test_every_public_name_is_listed():
    listed = set(re.findall(r"^::: \S+\.(\w+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.M))
    expressions = set(re.findall(r"`(\w+)`", (ROOT / "docs/declaring.md").read_text("utf-8")))
    assert listed <= set(pc.__all__) <= listed | expressions | {"dx"}
