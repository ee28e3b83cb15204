"""Signs that data which can be fitted as they stand were meant otherwise."""
