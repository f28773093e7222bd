"""Pictures of arrays. Importing this package imports Matplotlib, so its users import it late."""

from platelet.draw.plots.canvas import Plot

__all__ = ["Plot"]
