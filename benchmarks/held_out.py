"""How often the 95% interval for a new subject's reading holds it, on real curves.

The curves are split into five folds, and each fold is predicted from a fit to the others: from
none of a subject's readings, from three at random, and from those in the first half of the times.
"Worst" is the least coverage in any twentieth of the times, or any sixth for under 5,000 readings,
that has over 30 of them. The plain Gaussian posterior is in brackets.
"""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from real_curves import named_tables

import bayesmean as bm

FOLDS = 5


def outcomes(table: pd.DataFrame, rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    """For each fold, case and kind of interval, whether it holds each reading that was hidden."""
    codes, labels = pd.factorize(table["curve"])
    fold, times = rng.permutation(len(labels))[codes] % FOLDS, np.unique(table["t"])
    for k in range(FOLDS):
        fit, test = bm.fit(table[fold != k], t="t", y="y", curve="curve"), table[fold == k]
        rank = test.sample(frac=1, random_state=rng).groupby("curve").cumcount().reindex(test.index)
        cases = {"none": rank < 0, "three": rank < 3, "first half": test["t"] < table["t"].median()}
        for case, known in cases.items():
            hidden, new = test[~known], test.assign(y=test["y"].where(known))
            for calibrate in (True, False):
                found = fit.predict(times, new=new, target="reading", calibrate=calibrate)
                own = found.sel({x: xr.DataArray(hidden[x].to_numpy()) for x in ("curve", "t")})
                held = hidden["y"].between(own["lower"].to_numpy(), own["upper"].to_numpy())
                yield hidden.assign(case=case, calibrate=calibrate, held=held)


def summarise(table: pd.DataFrame) -> dict[str, str]:
    found, row = pd.concat(outcomes(table, np.random.default_rng(0))), {}
    stretches = 20 if len(table) >= 5000 else 6
    found["stretch"] = pd.qcut(found["t"], stretches, labels=False, duplicates="drop")
    for case, rows in found.groupby("case", sort=False):
        along = rows.groupby(["calibrate", "stretch"])["held"].agg(["mean", "size"])
        worst = along.query("size > 30")["mean"].groupby("calibrate").min()
        overall = rows.groupby("calibrate")["held"].mean()
        for name, share in {case: overall, f"{case}: worst": worst}.items():
            row[name] = f"{share[True]:.0%} ({share[False]:.0%})"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", help="bundled names, or path.csv:curve:t:y")
    bm.show_progress(False)
    tables = named_tables(parser.parse_args().data)
    print(pd.DataFrame({name: summarise(table) for name, table in tables}).T.to_markdown())


if __name__ == "__main__":
    main()
