"""A model's gains as a table, for the terminal and for the page."""

import math

import pandas as pd

from freerun.errors import OptionError
from freerun.models.model import Model
from freerun.models.ranges import operating_inputs
from freerun.models.uncertainty import LEVEL
from freerun.validation.tables import Table


def gain_table(gains: pd.DataFrame, dt: float | None) -> Table:
    """Lay out what `Model.gains` returns."""
    unit, per_time = ("s", " per s") if dt else ("samples", " per sample")
    header = ["input", "output", "gain", f"{LEVEL:.0%} interval", f"time constant ({unit})", f"dead time ({unit})"]
    rows = []
    for pair, row in gains.iterrows():
        interval = "-" if math.isnan(row.low) else f"{row.low:.4g} to {row.high:.4g}"
        times = [f"{time:.4g}" if row.matters and time >= 0 else "-" for time in (row.time_constant, row.dead_time)]
        effect = f"{row.effect:.0%}" if row.matters else "none"
        rows.append([*pair, f"{row.gain:.4g}{per_time * row.integrators}", interval, *times, effect])
    return Table([*header, "effect"], rows, labels=2)


def gains_text(model: Model) -> str:
    """The gains are taken in the middle of the training range."""
    try:
        table = gain_table(model.gains(), model.dt)
    except OptionError as error:
        return f"No gains: {error}."
    pairs = zip(model.input_names, operating_inputs(model, None), strict=True)
    return f"Gains at {', '.join(f'{name} = {value:.4g}' for name, value in pairs)}:\n{table}"
