"""Paragraph vectors (doc2vec), which embed documents and phrases in one space without labels."""
