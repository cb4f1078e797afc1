"""RetinaFace, a single-stage face detector."""
