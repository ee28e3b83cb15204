"""The plain method: one average for each independent unit at each time, and a t interval."""

import numpy as np
from scenarios import Scenario, contrast, mean
from scipy import stats
from studies import Study

from bayesmean._types import Floats


def t_interval(scenario: Scenario, study: Study) -> dict[str, Floats] | None:
    """For a mean or a contrast, paired or Welch's. None unless units share every scored time."""
    table, arguments = study.table, scenario.arguments
    if scenario.ask not in (mean, contrast) or study.grid.ndim > 1:
        return None
    if "sampling_weights" in arguments or not np.isin(study.grid, table["t"]).all():
        return None
    unit = "cluster" if "cluster" in arguments else "curve"
    index = ["arm", unit] if scenario.ask is contrast else unit
    each = table.pivot_table(index=index, columns="t", values="y")[study.grid]
    if each.count().min() < 2:
        return None
    if scenario.ask is contrast and not each.loc["a"].index.equals(each.loc["b"].index):
        test = stats.ttest_ind(each.loc["a"], each.loc["b"], equal_var=False)
        lower, upper = test.confidence_interval()
    else:
        each = each.loc["a"] - each.loc["b"] if scenario.ask is contrast else each
        half = each.sem() * stats.t.ppf(0.975, each.count() - 1)
        lower, upper = (each.mean() - half).to_numpy(), (each.mean() + half).to_numpy()
    return {"estimate": (lower + upper) / 2, "lower": lower, "upper": upper}
