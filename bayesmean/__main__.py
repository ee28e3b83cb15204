"""The demo: fit the Berkeley growth data, print the summary and save the plot."""

from pathlib import Path

from matplotlib.figure import Figure

import bayesmean as bm


def main() -> None:
    """Write band.png in the current folder. A bare Figure needs no display."""
    fit = bm.fit(bm.datasets.growth(), t="age", y="height", curve="child", group="sex")
    print(fit)
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    means, difference = figure.subplots(1, 2)
    fit.plot(means)
    fit.contrast("male", "female").plot(difference)
    means.set(title="Mean height", xlabel="age (years)", ylabel="height (cm)")
    difference.set(title="Boys less girls", xlabel="age (years)", ylabel="difference (cm)")
    path = Path("band.png").resolve()
    figure.savefig(path, dpi=130)
    print(f"\nThe plot is in {path}")


if __name__ == "__main__":
    main()
