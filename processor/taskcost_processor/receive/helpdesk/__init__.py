"""Reads a helpdesk's export, as people really save it, into verdicts."""

from taskcost_processor.receive.helpdesk.verdicts import Options, read_verdicts

__all__ = ["Options", "read_verdicts"]
