"""Extract the article from a saved web page."""
