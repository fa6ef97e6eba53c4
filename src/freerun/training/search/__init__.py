"""Proposing candidates, spending work on them, and selecting."""
