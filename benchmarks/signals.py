"""Time the default fit of long real signals, with its band at every reading.

A time is the best of three calls. The folder holds these long tables:
erp.csv.gz  subject, visibility, emotion, direction, ms, uv: from the R package permuco
ecg.csv.gz  group, subject, ms, y: from the R package roahd
nhanes.csv  id, index, raw_activity: from the R package registr
"""

import argparse
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayesmean as bm

SIGNALS = {
    "erp.csv.gz": (["subject", "visibility", "emotion", "direction"], "ms", "uv"),
    "ecg.csv.gz": (["group", "subject"], "ms", "y"),
    "nhanes.csv": (["id"], "index", "raw_activity"),
}


def answer(table: pd.DataFrame, curve: list[str], t: str, y: str) -> None:
    bm.fit(table, t=t, y=y, curve=curve).band(table[t].unique())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True, help="that folder")
    folder, rows = parser.parse_args().data, []
    bm.show_progress(False)
    for name, (curve, t, y) in SIGNALS.items():
        table = pd.read_csv(folder / name)
        kept = np.random.default_rng(0).random(len(table)) > 0.01
        seconds = [
            min(timeit.repeat(partial(answer, own, curve, t, y), number=1, repeat=3))
            for own in (table, table[kept])
        ]
        rows.append([name, len(table) // table[t].nunique(), table[t].nunique(), *seconds])
    columns = ["data", "curves", "times", "seconds", "with 1% missing"]
    print(pd.DataFrame(rows, columns=columns).to_markdown(index=False, floatfmt=".2f"))


if __name__ == "__main__":
    main()
