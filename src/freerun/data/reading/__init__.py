"""From a file as someone saved it to a `Record`.

A source becomes tables (`sources`); signals and clocks are chosen from each (`columns`, `clocks`); their cells
become numbers (`numbers`) and times (`stamps`); and the rows are put on a grid (`grid`). `reader` runs these steps.
"""

from freerun.data.reading.reader import column_names, read

__all__ = ["column_names", "read"]
