"""The ledger's figures for people and for other systems."""
