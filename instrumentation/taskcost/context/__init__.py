"""Which task, run and branch the running code belongs to."""
