"""The running processor: its listeners, and the queue from them to the ledger."""
