"""narrowcast compress. docs/compress.md describes the method."""
