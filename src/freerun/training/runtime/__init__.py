"""How much work a fit may do, and where and how long it runs."""
