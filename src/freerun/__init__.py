"""Neural models of nonlinear dynamical systems that hold up in free run."""

from importlib import import_module
from typing import TYPE_CHECKING

from freerun.errors import (
    DataError,
    DivergenceError,
    ExtrapolationWarning,
    FindingWarning,
    FreerunError,
    FreerunWarning,
    GlitchWarning,
    LimitWarning,
)

if TYPE_CHECKING:
    from freerun.control.mpc import MPC
    from freerun.data import plants, signals
    from freerun.data.reading import read
    from freerun.data.record import Record
    from freerun.equations.structure import ODE, Network, Parameter, State
    from freerun.interop.export import export
    from freerun.interop.matlab import from_matlab
    from freerun.interop.to_casadi import to_casadi
    from freerun.interop.to_control import to_control
    from freerun.models.file import load, save
    from freerun.models.model import Model
    from freerun.models.response import Response
    from freerun.models.structures import NARX, StateSpace
    from freerun.training.fit import fit
    from freerun.validation.ranking import compare
    from freerun.validation.report import Report, validate

__all__ = [
    "MPC",
    "NARX",
    "ODE",
    "DataError",
    "DivergenceError",
    "ExtrapolationWarning",
    "FindingWarning",
    "FreerunError",
    "FreerunWarning",
    "GlitchWarning",
    "LimitWarning",
    "Model",
    "Network",
    "Parameter",
    "Record",
    "Report",
    "Response",
    "State",
    "StateSpace",
    "compare",
    "export",
    "fit",
    "from_matlab",
    "load",
    "plants",
    "read",
    "save",
    "signals",
    "to_casadi",
    "to_control",
    "validate",
]

# Names are imported on first use, so that `freerun --help` does not wait for Numba and pandas.
_HOMES = {
    "control.mpc": ["MPC"],
    "data.plants": ["plants"],
    "data.signals": ["signals"],
    "data.reading": ["read"],
    "data.record": ["Record"],
    "equations.structure": ["ODE", "Network", "Parameter", "State"],
    "interop.estimator": ["Regressor"],  # not in __all__: it needs scikit-learn
    "interop.export": ["export"],
    "interop.matlab": ["from_matlab"],
    "interop.to_casadi": ["to_casadi"],
    "interop.to_control": ["to_control"],
    "models.file": ["load", "save"],
    "models.model": ["Model"],
    "models.response": ["Response"],
    "models.structures": ["NARX", "StateSpace"],
    "training.fit": ["fit"],
    "validation.ranking": ["compare"],
    "validation.report": ["Report", "validate"],
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    for home, names in _HOMES.items():
        if name in names:
            module = import_module(f"{__name__}.{home}")
            globals()[name] = getattr(module, name, module)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
