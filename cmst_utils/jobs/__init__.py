"""Deterministic function calls cached by key, and the workers that execute them."""
