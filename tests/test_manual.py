"""The Python blocks of each page of the manual run, top to bottom, as one script."""

import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    p for p in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if BLOCK.search(p.read_text("utf-8"))
]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_examples_run_without_a_warning_from_us(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = compile("\n".join(BLOCK.findall(page.read_text("utf-8"))), page.name, "exec")
    with warnings.catch_warnings(record=True) as caught:
        exec(code, {"__name__": "manual"})
    ours = [
        w for w in caught if w.filename == page.name or "bayesmean" in Path(w.filename).parts[-3:]
    ]
    assert not [str(w.message) for w in ours]


def test_importing_loads_nothing_heavy():
    script = "import sys, bayesmean; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pymc", "arviz", "matplotlib", "dask", "polars"} & set(loaded)
