"""AOE: choosing by measurement, and remembering the choice."""
