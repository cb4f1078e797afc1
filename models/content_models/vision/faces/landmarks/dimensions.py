"""The size of the landmark network's input, which serving and training share."""

CROP_SIZE = 96
FACE_SIZE = 72
"""The mean side of a face box within its crop."""
