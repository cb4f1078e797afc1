"""Train entity embeddings by link prediction."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from content_models.graph.links.candidates import sample_candidates
from content_models.graph.links.complex_training import fit_complex
from content_models.graph.links.graphsage import GraphSage
from content_models.graph.links.transe import TransE
from content_models.graph.triples import Graph, Triple
from content_models.model_directory import ModelDirectory
from content_models.training.array_rows import PREDICTION_BATCH_SIZE, fit_rows
from content_models.training.loop import CHECKPOINT_FILE, to_tensors
from content_models.training.options import TrainingOptions, compute_epoch_count

EMBEDDING_WIDTH = 128
LEARNING_RATE = 2e-2
STORED_NEIGHBOUR_COUNT = 32


def compute_link_loss(network: TransE, edges: Tensor) -> Tensor:
    """Return the softmax loss of the tails of `edges` [batch, 3]."""
    heads, relations, tails = edges.T
    candidates, targets = sample_candidates(tails, len(network.entities))
    # A distance is a small difference of large squares, which bfloat16 cannot represent.
    with torch.autocast(edges.device.type, enabled=False):
        logits = network(heads, relations, candidates)
    return nn.functional.cross_entropy(logits, targets)


def fit_links(graph: Graph, width: int, options: TrainingOptions, checkpoint: Path | None = None) -> TransE:
    """Return TransE or GraphSAGE, by `options.method`, with vectors of `width`, trained on the edges of `graph`."""
    edges = graph.edges

    def build_network() -> TransE:
        if options.method == "graphsage":
            neighbours = torch.tensor(graph.sample_neighbours(STORED_NEIGHBOUR_COUNT, options.seed))
            return GraphSage(neighbours, len(graph.relations), width)
        return TransE(len(graph.entities), len(graph.relations), width)

    def compute_loss(network: TransE, edge_indices: np.ndarray) -> Tensor:
        [batch_edges] = to_tensors([edges[edge_indices]])
        return compute_link_loss(network, batch_edges)

    return fit_rows(
        build_network,
        np.arange(len(edges)),
        compute_loss,
        options,
        default_epochs=compute_epoch_count(len(edges), target_sample_count=500_000, min_epochs=3, max_epochs=100),
        batch_size=int(np.clip(len(edges) // 64, 64, 1024)),
        learning_rate=LEARNING_RATE,
        checkpoint=checkpoint,
    )


def train_links(
    graph: Graph, held_out_triples: Iterable[Triple], options: TrainingOptions, output_directory: Path
) -> ModelDirectory:
    """Train on `graph`, and write its triples and its entity and relation vectors to `output_directory`.

    `held_out_triples` are stored but not trained on, so that a later evaluation does not count them as wrong answers.
    """
    checkpoint = output_directory / CHECKPOINT_FILE
    is_complex = options.method == "complex"
    network = (
        fit_complex(graph, options, checkpoint)
        if is_complex
        else fit_links(graph, EMBEDDING_WIDTH, options, checkpoint)
    )
    with torch.no_grad():
        batches = torch.arange(len(graph.entities), device=network.entities.device).split(PREDICTION_BATCH_SIZE)
        entity_vectors = torch.cat([network.embed_entities(batch) for batch in batches])
    held_out_rows = graph.encode_triples(held_out_triples)
    arrays = {
        "entities": entity_vectors.cpu().numpy(),
        "relations": network.relations.data.cpu().numpy(),
        "triples": graph.rows.astype(np.int32),
        "held_out_triples": held_out_rows[(held_out_rows >= 0).all(1)].astype(np.int32),
    }
    config = {"task": "links", "method": options.method, "entities": graph.entities, "relations": graph.relations}
    return ModelDirectory.write(output_directory, config, arrays)
