"""Questions about new rows."""
