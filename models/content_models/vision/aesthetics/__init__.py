"""A head that predicts the aesthetic rating of an image from its SigLIP vector."""
