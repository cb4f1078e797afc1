"""Whisper, a speech recognition model."""
