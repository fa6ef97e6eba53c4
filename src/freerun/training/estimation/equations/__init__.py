"""The side of estimation that knows about equations."""
