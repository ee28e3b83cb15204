import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table():
    """Three curves, sorted, on times from 0 to 8."""
    return pd.DataFrame(
        {
            "id": ["b", "b", "b", "a", "c", "c"],
            "t": [0, 2, 8, 4, 2, 6],
            "y": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0],
            "sex": ["m", "m", "m", "f", "f", "f"],
            "age": [10, 10, 10, 20, 60, 60],
        }
    )


@pytest.fixture
def readings():
    """A function from a sample to its (label, time..., y) tuples, in stored order."""

    def flatten(frame):
        curves = frame.curves()
        labels = np.repeat(frame.labels[curves.ids], curves.sizes)
        return list(zip(labels, *curves.design.t.T.round(9), curves.y, strict=True))

    return flatten
