"""How a model shows in a notebook."""

from collections.abc import Sequence

from freerun import display
from freerun.diagnosis.findings import Finding
from freerun.models.ensemble import Ensemble


def model_html(model: Ensemble, findings: Sequence[Finding]) -> str:
    title, *details = repr(model).splitlines()
    rows = [[each.severity, str(each)] for each in findings]
    return display.block(
        display.heading(title),
        display.lines(line.strip() for line in details),
        _channel_table(model),
        display.table(["finding", "about the training log"], rows, words=(0, 1)),
    )


def _channel_table(model: Ensemble) -> str:
    """Each channel's range in training, and for an output how well its held-out free run fitted."""
    if model.training is None:
        return ""
    errors = next((each.model for each in model.training.held_out if each.horizon is None), [None] * len(model.outputs))
    inputs = zip(model.input_names, *model.training.input_range, strict=True)
    outputs = zip(model.output_names, *model.training.output_range, errors, strict=True)
    rows = [[name, "input", f"{low:.5g}", f"{high:.5g}", ""] for name, low, high in inputs]
    for name, low, high, error in outputs:
        rows.append([name, "output", f"{low:.5g}", f"{high:.5g}", "-" if error is None else f"{error:.4g}"])
    return display.table(["channel", "role", "trained from", "to", "held-out free-run RMSE"], rows, words=(0, 1))
