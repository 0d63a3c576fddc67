"""Pyramids of goal-seeking neurons: Boolean memories whose cells hold 0, 1 or undefined."""
