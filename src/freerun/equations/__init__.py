"""Equations that a user writes: tracing, the expression graph, its derivatives, and native code."""
