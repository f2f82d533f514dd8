"""The `taskcost` command line. Importing a module of commands adds them to `app`."""

from taskcost_processor.cli import books, demo, reports, serve, stores  # noqa: F401
from taskcost_processor.cli.app import app

__all__ = ["app"]
