"""Symbolic arrays, and the planner that cuts their graph into stages. Knows neither models nor hardware."""
