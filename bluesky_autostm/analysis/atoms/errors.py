"""The one way in which a decomposition fails on valid input."""


class DecompositionError(RuntimeError):
    """A solve did not converge, or the image cannot be told apart into atoms."""
