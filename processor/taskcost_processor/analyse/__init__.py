"""Questions put to the ledger. Each answer is JSON, and each query is one SQL text for both engines."""
