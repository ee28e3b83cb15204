"""Which arguments of a fit go with which family."""

from typing import Any

from bayesmean.estimation.specification import Options
from bayesmean.model.families import FAMILIES, Family


def check_options(options: Options) -> None:
    """Refuse what has no meaning under a link."""
    family = options.family
    if family.link == "identity":
        return
    reasons = {
        'transform="log"': (
            options.transform is not None,
            f"the family's {family.link} link takes its place, and keeps the arithmetic mean",
        ),
        'noise="varying"': (
            options.noise == "varying",
            "the family itself says how the noise changes with the mean",
        ),
        'variances="by group"': (
            options.variances == "by group",
            "a group with few events shows no variance, and the band already takes each group's "
            "spread from its own curves",
        ),
        'solver="dense"': (
            options.solver == "dense",
            "the textbook formula is that of Gaussian readings",
        ),
        "lam=0": (
            options.lam == 0,
            f"a mean that passes through the readings may have no finite {family.link}",
        ),
    }
    for option, (asked, reason) in reasons.items():
        if asked:
            raise ValueError(
                f'{option} cannot go with family="{family.name}": {reason}. Leave one of them out.'
            )


def weights_of(family: Family, weights: Any, **sizes: Any) -> Any:
    """The argument that gives the readings' precisions: their trials or exposure, or weights."""
    for argument, given in sizes.items():
        if given is not None and argument != family.size_argument:
            (owner,) = (name for name, each in FAMILIES.items() if each.size_argument == argument)
            raise ValueError(f'`{argument}` is for family="{owner}", not "{family.name}".')
    if family.size_argument is None:
        return weights
    if weights is not None:
        raise ValueError(
            f'`weights` cannot go with family="{family.name}", where the precision of a reading '
            f"comes from its `{family.size_argument}`. Give that, or a survey's `sampling_weights`."
        )
    return sizes[family.size_argument]
