"""Entity embeddings that are trained by link prediction: ComplEx, TransE and GraphSAGE."""
