"""Face detection, alignment, embedding, quality and identification, with dlib or with trained networks."""
