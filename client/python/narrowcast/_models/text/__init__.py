"""Reads the texts and chats that a model is run on."""
