"""Decides which tags an item gets: a matcher for vocabulary tags, and a filter for phrases."""
