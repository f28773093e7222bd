"""Variable elimination on tables and chains."""
