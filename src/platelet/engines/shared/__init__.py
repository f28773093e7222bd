"""Parts that several engines use. None of them imports an engine."""
