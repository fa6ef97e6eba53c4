"""What is particular to training wired networks."""
