import pytest

from bayesmean import datasets
from bayesmean.data import read


@pytest.mark.parametrize(
    ("name", "t", "y", "curve", "n", "size"),
    [
        ("bacteria", "week", "y", "ID", 50, 220),
        ("cd4", "month", "cd4", "subject", 366, 1888),
        ("chickweight", "Time", "weight", "Chick", 50, 578),
        ("epil", "period", "y", "subject", 59, 236),
        ("gait", "time", "Hip Angle", "boy", 39, 780),
        ("grf", "percent", "force", ["subject", "trial"], 600, 60600),
        ("growth", "age", "height", "child", 93, 2883),
        ("mcycle", "times", "accel", None, 133, 133),
        ("sleepstudy", "Days", "Reaction", "Subject", 18, 180),
        ("toenail", "month", "severe", "patient", 294, 1908),
    ],
)
def test_each_data_set_reads_and_is_documented(name, t, y, curve, n, size):
    load = getattr(datasets, name)
    table = load()
    frame = read(table, t=t, y=y, curve=curve)
    assert (frame.n, frame.size, frame.dropped) == (n, size, 0)
    assert all(f"``{column}``" in load.__doc__ for column in table)
