"""Finite problems in float64, their optimum and their policies' values, all on the host."""
