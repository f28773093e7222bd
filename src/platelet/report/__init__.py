"""One HTML page about a model and its fit, and the tables and sentences that it shares with the command line."""

from typing import TYPE_CHECKING

from platelet.exports import on_first_use

__all__ = ["Report", "report"]

if TYPE_CHECKING:
    from platelet.report.page import Report, report
else:  # the page needs torch; the tables and sentences do not
    __getattr__ = on_first_use(__name__, dict.fromkeys(__all__, "page"))
