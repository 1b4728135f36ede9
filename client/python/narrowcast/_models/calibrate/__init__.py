"""narrowcast-calibrate."""
