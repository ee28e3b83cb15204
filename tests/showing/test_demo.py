import runpy
import subprocess
import sys

import matplotlib.pyplot as plt


def test_the_demo_prints_a_summary_and_writes_a_picture(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_module("bayesmean", run_name="__main__")
    assert "n = 93" in capsys.readouterr().out
    assert plt.imread(tmp_path / "band.png").std() > 0


def test_matplotlib_is_not_loaded_before_a_plot():
    code = "import sys, bayesmean; bayesmean.plot_band; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
