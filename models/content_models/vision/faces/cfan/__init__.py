"""C-FAN, whose aggregation weights rank the faces of one person by quality."""
