"""Everything that freerun raises or warns of."""


class FreerunError(Exception):
    """Base of all of freerun's errors."""


class DataError(FreerunError, ValueError):
    """A record or a data file cannot be used as it is."""


class OptionError(FreerunError, ValueError):
    """An argument has a value that makes no sense."""


class ModelFileError(FreerunError, ValueError):
    """A model file is damaged, too new, or holds something unsupported."""


class FileError(FreerunError, OSError):
    """The operating system refused to read or write a file."""


class DivergenceError(FreerunError, ArithmeticError):
    """A simulation grew without bound. `step` is the first row that did."""

    def __init__(self, message: str, step: int = 0) -> None:
        super().__init__(message)
        self.step = step


class MissingExtraError(FreerunError, ImportError):
    """An optional dependency is not installed."""


class FreerunWarning(UserWarning):
    """Base of all of freerun's warnings."""


class FindingWarning(FreerunWarning):
    """A fit found something that its log cannot support. `model.findings` has them all."""


class ExtrapolationWarning(FreerunWarning):
    """An input went far outside the range that the model was trained on."""


class LimitWarning(FreerunWarning):
    """A response reached one of the limits stored in the model."""


class GlitchWarning(FreerunWarning):
    """Faulty values in a history or a warm-up were left out."""
