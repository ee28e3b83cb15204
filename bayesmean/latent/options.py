"""Which fits need expectation propagation, and what they cannot go with."""

from bayesmean.data import Schema
from bayesmean.estimation.specification import Options
from bayesmean.model.model import Model


def propagated(schema: Schema) -> str | None:
    """The argument for whose sake the mean itself comes from expectation propagation, if any."""
    if schema.family == "student":
        return 'family="student"'
    return None if schema.censored_name is None else "`censored`"


def check_propagated(options: Options, schema: Schema, model: Model) -> None:
    reasons = {
        f'family="{schema.family}"': (
            options.family.link != "identity",
            "that family's mean comes from the readings' averages, which a limit hides. For "
            'positive amounts use transform="log"',
        ),
        f"lam={options.lam!r}": (
            options.lam in ("cv", "gcv", 0),
            "it relies on squared errors, which these readings do not have",
        ),
        'noise="varying"': (
            options.noise == "varying",
            "its shape comes from squared residuals, which these readings do not have",
        ),
        'solver="dense"': (
            options.solver == "dense",
            "the textbook formula is that of Gaussian readings",
        ),
        "a survey's weights or strata": (
            model.design_based,
            "they make a pseudo-likelihood, and this fit needs each reading's own density",
        ),
    }
    for option, (asked, reason) in reasons.items():
        if asked:
            raise ValueError(
                f"{option} cannot go with {propagated(schema)}: {reason}. Leave one of them out."
            )
