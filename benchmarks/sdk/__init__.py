"""The processes that `benchmarks/overhead.py` starts and questions."""
