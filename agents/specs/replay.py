"""How an off-policy algorithm draws from its replay buffer: uniformly, or by priority."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from agentctl.agents.errors import did_you_mean
from agentctl.agents.specs.literals import Call, parse_call

PRIORITIZED = "prioritized"


@dataclass(frozen=True)
class Prioritized:
    """The proportional variant of Schaul et al. (2016), with the paper's defaults."""

    # A row is drawn in proportion to (|TD error| + eps) ** alpha.
    alpha: float = 0.6
    # The exponent of the importance weights at step 0. It rises to 1 at the end of the plan.
    beta: float = 0.4
    eps: float = 1e-6


def parse_prioritized(text: str) -> Prioritized:
    call, names = parse_call(text), list(asdict(Prioritized()))
    if call.name.lower() != PRIORITIZED or call.args:
        raise ValueError(f"expected uniform or '{PRIORITIZED}(alpha=0.6, beta=0.4)', not {text!r}")
    for name, value in call.kwargs.items():
        if name not in names:
            hint = did_you_mean(name, names, f"It takes {', '.join(names)}.")
            raise ValueError(f"{PRIORITIZED} has no {name}.{hint}")
        is_number = type(value) in (int, float)
        if name == "eps" and not (is_number and 0 < value < math.inf):
            raise ValueError(f"eps is a number above 0, not {value!r}")
        if name != "eps" and not (is_number and 0 <= value <= 1):
            raise ValueError(f"{name} is a number from 0 to 1, not {value!r}")
    return Prioritized(**{name: float(value) for name, value in call.kwargs.items()})


def replay_text(value: Any) -> str:
    """The option's parser. Equal requests give equal texts, and uniform replay gives none."""
    if str(value).strip().lower() in ("", "none", "uniform"):
        return ""
    settings = asdict(parse_prioritized(str(value)))
    if settings["eps"] == Prioritized.eps:
        del settings["eps"]
    return str(Call(PRIORITIZED, kwargs=settings))
