"""The server, its transports and its peers."""
