"""Scores a document for clickbait, advertising, scams, abuse, vulgarity and lack of information."""
