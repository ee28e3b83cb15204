import numpy as np
import pandas as pd
import pytest

import bayesmean as bm


@pytest.fixture(scope="session")
def drawn():
    """The artists on some axes that play one part."""
    return lambda ax, gid: [artist for artist in ax.get_children() if artist.get_gid() == gid]


@pytest.fixture(scope="session")
def legend():
    return lambda ax: [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture(scope="session")
def growth():
    return bm.fit(bm.datasets.growth(), t="age", y="height", curve="child", group="sex")


@pytest.fixture(scope="session")
def table():
    """24 curves at 8 random times each, with two groups and two covariates."""
    rng = np.random.default_rng(1)
    curve = np.repeat(np.arange(24), 8)
    t, x, dose = rng.random(len(curve)), *rng.normal(size=(2, len(curve)))
    y = np.sin(2 * np.pi * t) + rng.normal(0, 0.3, 24)[curve] + rng.normal(0, 0.2, len(curve))
    arm = np.where(curve % 2, "a", "b")
    return pd.DataFrame({"t": t, "y": y, "id": curve, "arm": arm, "x": x, "dose": dose})


@pytest.fixture(scope="session")
def fit_table():
    def fit(table, **options):
        defaults = {"t": "t", "y": "y", "curve": "id", "curve_effect": bm.effects.Polynomial(0)}
        return bm.fit(table, **defaults | options)

    return fit


@pytest.fixture(scope="session")
def adjusted(table, fit_table):
    shifted = table.assign(y=table.y + 0.5 * table.x + table.dose * np.cos(5 * table.t))
    return fit_table(shifted, covariates=["x", "arm", bm.smooth("dose")])


@pytest.fixture(scope="session")
def surface():
    """Two groups of images that differ by a bump at x = 7, z = 0.3."""
    rng = np.random.default_rng(2)
    image, x, z = np.meshgrid(np.arange(20), np.linspace(0, 10, 8), np.linspace(0, 1, 7))
    bump = np.exp(-20 * ((x / 10 - 0.7) ** 2 + (z - 0.3) ** 2))
    y = x / 10 + (image % 2) * 2 * bump + rng.normal(0, 0.1, 20)[image]
    columns = {"image": image, "x": x, "z": z, "y": rng.normal(y, 0.1), "arm": image % 2}
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    return bm.fit(table, t=["x", "z"], y="y", curve="image", group="arm")
