"""Policies by name, and from the description that a run stores."""

from collections.abc import Mapping
from typing import Any

from .auto import Auto
from .policy import Policy
from .published import BetaAnnealing, EiUcb, Fixed, Stalled

_NAMED: dict[str, tuple[type[Policy], dict[str, Any]]] = {
    "auto": (Auto, {}),
    "ei_ucb": (EiUcb, {}),
    "pi_ucb": (EiUcb, {"first": "pi"}),
    "beta_annealing": (BetaAnnealing, {}),
    "fixed": (Fixed, {}),
}


def make_policy(policy: str | Mapping[str, Any] | Policy) -> Policy:
    """Build a policy from its name or description.

    Parameters
    ----------
    policy
        A name, a mapping of "name" and any of the policy's constants, or a policy, which is returned as is.

    Returns
    -------
    Policy

    Examples
    --------
    >>> make_policy({"name": "pi_ucb", "ucb_trials": 5}).first
    'pi'
    """
    if isinstance(policy, Policy):
        return policy
    options: dict[str, Any] = dict(policy) if isinstance(policy, Mapping) else {"name": policy}
    name = options.pop("name", None)
    if (key := str(name).lower().replace("-", "_")) not in _NAMED:
        raise ValueError(f"Unknown policy {name!r}. Use one of {', '.join(_NAMED)}, or a policy object.")
    kind, defaults = _NAMED[key]
    try:
        if isinstance(options.get("switch"), Mapping):
            options["switch"] = Stalled(**options["switch"])
        return kind(**defaults | options)
    except TypeError as error:
        raise ValueError(f"Policy {key!r} cannot take {options}: {error}.") from None
