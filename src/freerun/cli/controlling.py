"""The command that tries a controller in closed loop."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import freerun as fr
from freerun.capacity import whole_number
from freerun.cli.console import say
from freerun.cli.options import ModelFile, Seed, Texts, numbers
from freerun.cli.results import Force, PlotOutput, check_csv_output, check_output, write_csv, write_plot
from freerun.errors import OptionError
from freerun.files import PLOT_FILE

_SHARES = (0.5, 0.75, 0.25)  # of each input's range: the steady states that are the default set points
_HORIZONS_HELD = 3


def _by_channel(metavar: str, explanation: str) -> Any:
    return Option(metavar=f"[NAME=]{metavar}", help=explanation)


def control(
    model_file: ModelFile,
    setpoint: Annotated[Texts, _by_channel("LEVELS", "Taken in turn; by default, three in the usual range.")] = None,
    hold: Annotated[int | None, Option(metavar="SAMPLES", help="How long each level lasts.")] = None,
    plant: Annotated[Path | None, Option(metavar="MODEL", help="Control this model instead.")] = None,
    horizon: Annotated[int | None, Option(metavar="SAMPLES", help="By default, the settling time.")] = None,
    moves: Annotated[int | None, Option(help="Free moves, after which the inputs are held.")] = None,
    u_bounds: Annotated[Texts, _by_channel("LOW,HIGH", "Hard; by default the training range.")] = None,
    y_bounds: Annotated[Texts, _by_channel("LOW,HIGH", "Soft; inf is no bound.")] = None,
    rate: Annotated[Texts, _by_channel("NUMBER", "The largest change of an input in one sample.")] = None,
    weights: Annotated[Texts, _by_channel("NUMBER", "On the outputs' squared errors.")] = None,
    move_weights: Annotated[Texts, _by_channel("NUMBER", "On the inputs' squared changes.")] = None,
    measured: Annotated[Texts, Option(metavar="NAME=LEVELS", help="An input that may not be moved.")] = None,
    load: Annotated[Texts, _by_channel("LEVELS", "Added to an input, unknown to the controller.")] = None,
    noise: Annotated[Texts, _by_channel("NUMBER", "The standard deviation of a sensor's noise.")] = None,
    preview: Annotated[bool, Option("--preview", help="Let the controller know the levels ahead.")] = False,
    seed: Seed = 0,
    output: Annotated[Path | None, Option("--output", "-o", help="Also write the run as CSV.")] = None,
    plot: PlotOutput = None,
    force: Force = False,
) -> None:
    """Simulate a model predictive controller in closed loop. Repeat an option for each named channel."""
    sources = [model_file, *([plant] if plant else [])]
    check_csv_output(output, sources, force)
    check_output(plot, PLOT_FILE, sources, force)
    model, known = fr.load(model_file), _values("--measured", measured)
    if known is not None and not isinstance(known, dict):
        raise OptionError("--measured takes an input's name and its levels, as in ambient=20,25")
    mpc = fr.MPC(
        model, horizon, moves=moves, measured=known, u_bounds=_values("--u-bounds", u_bounds),
        y_bounds=_values("--y-bounds", y_bounds), rate=_values("--rate", rate), weights=_values("--weights", weights),
        move_weights=_values("--move-weights", move_weights),
    )  # fmt: skip
    wanted = _values("--setpoint", setpoint) if setpoint else _usual_setpoints(mpc)
    samples = _HORIZONS_HELD * mpc.horizon if hold is None else whole_number("--hold", hold, 2)
    wanted, known, loads = _schedules(mpc, wanted, known, _values("--load", load), samples)
    loop = mpc.simulate(
        wanted, fr.load(plant) if plant else None, measured=known, load=loads, noise=_values("--noise", noise),
        preview=preview, seed=seed,
    )  # fmt: skip
    print(f"{mpc}\n\n{loop}")
    if output is not None:
        write_csv(loop.to_pandas(), output, force)
    if plot is not None:
        write_plot(loop.plot()[0].figure, plot, force)


def _values(option: str, texts: Texts) -> Any:
    """A number or a tuple of them, or a dict of those by name."""

    def parsed(text: str) -> Any:
        values = numbers(option, text, float)
        return tuple(values) if len(values) > 1 else values[0]

    if not texts:
        return None
    if len(texts) == 1 and "=" not in texts[0]:
        return parsed(texts[0])
    pairs = dict(text.rpartition("=")[::2] for text in texts)
    if "" in pairs or len(pairs) < len(texts):
        raise OptionError(f"give {option} once, or once for each channel with NAME= before it")
    return {name: parsed(text) for name, text in pairs.items()}


def _usual_setpoints(mpc: "fr.MPC") -> dict[str, Any]:
    """Steady states, since any other set points of several outputs may be out of reach together."""
    import numpy as np

    from freerun.models.ranges import usual_range

    model, (low, high), levels = mpc.model, mpc.settings.u_window, []
    u, y_range = usual_range(model, "input").mean(axis=0), usual_range(model, "output")
    for share in _SHARES:
        u[mpc.settings.moved] = low + share * (high - low)
        try:
            levels.append(model.steady_state(u).y)
        except OptionError:  # it integrates, so any level will do
            levels.append(y_range[0] + share * (y_range[1] - y_range[0]))
    say("No --setpoint was given, so these are three levels in the model's usual range.")
    return dict(zip(model.output_names, np.transpose(levels), strict=True))


def _schedules(mpc: "fr.MPC", setpoints: Any, measured: Any, loads: Any, hold: int) -> list[Any]:
    """Each list of levels as rows by sample. One without a name is for every channel, and a short one is held."""
    import numpy as np

    from freerun.control.arguments import held, rows

    def table(label: str, levels: Any, names: tuple[str, ...]) -> Any:
        return rows(label, levels if isinstance(levels, dict) else dict.fromkeys(names, levels), names)

    tables = [
        table("--setpoint", setpoints, mpc.model.output_names),
        table("--measured", measured, mpc.measured),
        table("--load", 0.0 if loads is None else loads, mpc.model.input_names),
    ]
    stages = max(map(len, tables))
    whole_number("the count of samples", stages * hold)
    return [np.repeat(held(each, stages), hold, axis=0) if each.size else None for each in tables]
