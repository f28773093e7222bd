"""One HTML page about a model and its fit, and the tables and sentences that it shares with the command line."""

from typing import Any

__all__ = ["Report", "report"]


def __getattr__(name: str) -> Any:
    # The page needs torch; the tables and sentences do not.
    if name not in __all__:
        raise AttributeError(f"module 'platelet.report' has no attribute {name!r}")
    from platelet.report import page

    return getattr(page, name)
