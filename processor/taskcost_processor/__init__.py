"""Rolls spans up by task, joins outcomes to them, and reports what a successful task costs."""
