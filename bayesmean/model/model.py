"""What is fitted, without any data.

y = g(t) + the effects of its clusters + that of its crossed level + u(t) + noise
"""

from dataclasses import dataclass

from bayesmean.model.effects import CurveEffect
from bayesmean.model.families import GAUSSIAN, Family
from bayesmean.model.mean import Mean


@dataclass(frozen=True)
class Level:
    """A factor whose levels hold several curves each, and the effect that those curves share."""

    name: str
    effect: CurveEffect | None


@dataclass(frozen=True)
class Model:
    """A multilevel latent Gaussian model.

    Attributes:
        mean: the terms of the mean and their prior.
        effect: the curve effect, or None for independent readings.
        levels: the levels of nesting, outermost first.
        by_condition: whether the last of them is the groups within each innermost cluster.
        crossed: a factor that is crossed with the curves and their clusters.
        design_based: whether the curves are a survey's, whose design gives the band.
        adaptive: whether the mean's prior may depart from the kernel (10) with one lam.
        family: the kind of reading. Under a link, the above describes its working readings.
        unequal: the groups' names, if each has its own size of noise and of curve effect.
    """

    mean: Mean
    effect: CurveEffect | None
    levels: tuple[Level, ...] = ()
    by_condition: bool = False
    crossed: Level | None = None
    design_based: bool = False
    adaptive: bool = False
    family: Family = GAUSSIAN
    unequal: tuple[str, ...] = ()

    @property
    def shared(self) -> tuple[Level, ...]:
        """The factors in the order in which they are integrated out, innermost first."""
        return self.levels[::-1] + ((self.crossed,) if self.crossed else ())

    @property
    def independent(self) -> bool:
        """Whether there is no random effect, so that V is a known matrix times sigma^2."""
        return self.effect is None and not any(level.effect for level in self.shared)

    @property
    def describes_curves(self) -> bool:
        """Whether there is a curve effect that answers for single curves, and is more than part of
        a working covariance."""
        return self.effect is not None and self.family.link == "identity"

    @property
    def plain(self) -> bool:
        """Whether this is the paper's estimator: one spline on a line, with independent curves."""
        prior, extras = self.mean.prior, self.shared or self.design_based or self.adaptive
        one = self.mean.terms == prior.dims == 1 and not prior.periodic
        return one and self.effect is None and not extras
