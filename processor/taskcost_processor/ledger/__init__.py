"""Keeps observations and outcomes, and derives runs and tasks from them."""
