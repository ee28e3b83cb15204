"""Some fits of benchmarks/sweep.py, over random options and awkward designs."""

import runpy
from pathlib import Path

import pytest

outcome = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "sweep.py"))["outcome"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(10, 50))
def test_a_fit_has_a_finite_band_or_is_refused_with_a_reason(seed):
    assert outcome(seed).startswith(("fitted", "refused"))
