"""Pictures of programs and graphs."""

from platelet.draw.picture import Picture, draw_graph

__all__ = ["Picture", "draw_graph"]
