"""From stamped rows to evenly spaced samples: put in order (`irregular`), on a grid (`grid`), and mended (`gaps`)."""
