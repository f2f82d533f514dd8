"""The life of one model call, written once for all providers."""
