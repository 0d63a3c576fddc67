"""The exceptions that deeppre raises on purpose."""


class UsageError(ValueError):
    """A mistake of the user's. The message names the cause and the remedy; the command line exits with 2."""


class DivergenceError(UsageError):
    """Training left the finite numbers, nearly always because the learning rate is too high."""


class UnknownKeywordError(UsageError, TypeError):
    """A call was given an option that it does not have."""


class HealthWarning(UserWarning):
    """Training ended, but its result is of no use: a layer learned nothing, or fine-tuning made things worse."""
