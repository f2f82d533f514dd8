"""How usage becomes dollars."""

from taskcost_semconv.pricing.book import PriceBook
from taskcost_semconv.pricing.overrides import PriceFileError
from taskcost_semconv.pricing.rates import Rates

__all__ = ["PriceBook", "PriceFileError", "Rates"]
