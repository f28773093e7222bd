"""The fit after further rows."""
