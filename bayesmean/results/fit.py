"""The result of `bayesmean.fit`."""

from bayesmean.data import ModelFrame, RemoteFrame
from bayesmean.inference.estimation import Lam
from bayesmean.inference.noise_shape import NoiseShape
from bayesmean.inference.singles.variation import Variation
from bayesmean.inference.solution import Solution
from bayesmean.results.planning import Planning
from bayesmean.results.sampling import Sampling
from bayesmean.results.showing import Showing
from bayesmean.results.singles.predicting import Predicting
from bayesmean.results.storage.saving import Saving


class Fit(Showing, Predicting, Sampling, Planning, Saving):
    """A fitted mean curve. It never changes: each method returns something new."""

    @classmethod
    def _of(
        cls,
        frame: ModelFrame | RemoteFrame,
        solution: Solution,
        lam: Lam,
        noise: NoiseShape | None = None,
        variation: Variation | None = None,
    ) -> "Fit":
        return cls(cls._means(frame, solution), frame, lam, noise, variation)
