"""narrowcast evaluate."""
