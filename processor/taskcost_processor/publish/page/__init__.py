"""The page: one HTML file with no script, which loads nothing."""

from taskcost_processor.publish.page.render import Page

__all__ = ["Page"]
