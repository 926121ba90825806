"""What a trial at each point is worth."""

import torch
from botorch.acquisition.analytic import (
    LogExpectedImprovement,
    LogProbabilityOfImprovement,
    UpperConfidenceBound,
)

from .belief import Belief
from .policy import Decision
from .space import Array


def published_acquisition(belief: Belief, points: Array, decision: Decision) -> Array:
    """Return log EI, log PI or UCB as Narasimha et al. define them, on the model's standardized scores.

    With u = (mu - y_best - xi) / sd: EI = sd (u Phi(u) + phi(u)), PI = Phi(u), UCB = mu + beta sd.
    """
    model, parameter = belief.model, torch.tensor(decision.parameter, dtype=torch.float64)
    if decision.acquisition == "ucb":
        function = UpperConfidenceBound(model, beta=parameter**2)  # BoTorch takes the root of its beta
    else:
        kind = LogExpectedImprovement if decision.acquisition == "ei" else LogProbabilityOfImprovement
        function = kind(model, best_f=model.y.max() + parameter)
    return function(belief.inputs(points)[:, None]).numpy()
