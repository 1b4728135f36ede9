"""The clients, which have a server do the work. They need no native module."""
