"""The second kind of dynamics: a user's equations, integrated from sample to sample."""
