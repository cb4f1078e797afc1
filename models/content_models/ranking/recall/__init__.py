"""Candidate retrieval and scoring from an event log: windowed counts, collaborative filtering and their fusion."""
