"""Figures, all in one style. Each function returns a matplotlib figure."""
