"""Cost control inside the agent loop."""
