"""Adapters for suites of JAX environments. `_problem.py` is what they share."""
