"""The largest jobs that freerun accepts, and the check of counts given as arguments."""

from numbers import Integral

from freerun.errors import OptionError

MAX_FILE_BYTES = 4 * 2**30
MAX_SAMPLES = 100_000_000
MAX_CHANNELS = 200
MAX_LAG = 10_000
MAX_ORDER = 200
MAX_WEIGHTS = 10_000
MAX_MEMBERS = 200
MAX_STATES = 100  # of equations
MAX_OPERATIONS = 20_000  # in equations, a call of a network counting as one
MAX_SUBSTEPS = 4096


def whole_number(name: str, value: object, least: int = 0, most: int = MAX_SAMPLES) -> int:
    """Return `value` as an int, or say why it cannot be the argument `name`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise OptionError(f"{name} must be a whole number of at least {least}, got {value!r}")
    if int(value) > most:
        raise OptionError(f"{name} is {int(value):,}, above the limit of {most:,}")
    return int(value)
