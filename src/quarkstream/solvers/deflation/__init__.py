"""Low modes that speed up the solves of a positive map, and the choice of how many to find."""
