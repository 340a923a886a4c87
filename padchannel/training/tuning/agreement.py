"""Whether a form computes the plain step. The plain form's own rounding sets the standard."""

from statistics import median

import numpy as np

from padchannel.errors import PadChannelError
from padchannel.training.tuning.trial import Effects, Trial

_TIMES_PLAIN_ERROR = 3
# On some devices the plain form is the exact one, and a right form still sums in another order.
_LEAST_ALLOWANCE = 0.03
_USELESS_ALLOWANCE = 0.5


class Standard:
    def __init__(self, exact: Trial, plain: Trial) -> None:
        self._exact = exact.effects
        worst: dict[str, float] = {}
        for occasion, effects in exact.effects.items():
            for name, error in _errors(plain.effects[occasion], effects).items():
                worst[name] = max(worst.get(name, 0), error)
        usual = median(worst.values())
        self._allowed = {
            name: _TIMES_PLAIN_ERROR * max(error, usual) + _LEAST_ALLOWANCE
            for name, error in worst.items()
        }
        blank = not all(any(map(np.any, effects.values())) for effects in exact.effects.values())
        if blank or median(self._allowed.values()) > _USELESS_ALLOWANCE:
            raise PadChannelError("The plain step is too inexact here to tell right from wrong.")

    def disagreement(self, trial: Trial) -> str | None:
        pairs = {name: (trial.effects[name], exact) for name, exact in self._exact.items()}
        if trial.dropout is not None:
            pairs["a replay with dropout"] = trial.dropout
        for occasion, (effects, expected) in pairs.items():
            errors = _errors(effects, expected)
            name = max(errors, key=lambda name: errors[name] / self._allowed[name])
            if errors[name] > self._allowed[name]:
                return (
                    f"It disagrees with the plain step. In {occasion}, the error in {name} is "
                    f"{errors[name]:.0%}, and rounding explains {self._allowed[name]:.0%}."
                )
        return None


def _errors(effects: Effects, expected: Effects) -> dict[str, float]:
    """Each tensor's distance from what is expected, as a share of that."""
    sizes = {name: float(np.linalg.norm(sketch)) for name, sketch in expected.items()}
    errors = {}
    for name, size in sizes.items():
        # A bias that the next batch norm cancels has only noise for a gradient.
        weight = sizes.get(name.removesuffix("bias") + "weight", 0)
        scale = weight if size < weight / 1000 else size
        distance = float(np.linalg.norm(effects[name] - expected[name]))
        errors[name] = distance / (scale or 1) if np.isfinite(distance) else np.inf
    return errors
