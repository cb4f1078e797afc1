"""Has a language model label the most useful items, within a daily budget of requests."""
