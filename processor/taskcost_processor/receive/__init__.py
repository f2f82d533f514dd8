"""Turns what senders deliver into rows for the ledger."""
