"""Predicts items' rates from their content, with the active probe model."""

import hashlib
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from sqlalchemy import Connection

from content_models.ranking.features import ItemFeatures
from content_models.ranking.probing.model import ProbeModel
from understanding.behaviour.item_features import load_item_features
from understanding.profile import ProbeScores
from understanding.store import items, models, probe_scores, vectors
from understanding.store.change_reader import iter_changed_ids
from understanding.store.models import ModelVersion
from understanding.store.workspace import Workspace


def score_items(workspace: Workspace) -> int:
    """Compute the probe scores that are missing or outdated, and return the number of profiles that changed.

    A score is outdated if the item has changed. A new model or vector version outdates only the scores of the items
    that are still probed: a model has been trained on the others' rates, so its scores would leak them.
    """
    settings = workspace.settings
    with workspace.begin_read() as db:
        version = models.get_active_version(db, settings, "probe")
        if version.version == models.STARTER_VERSION:
            return 0
        fingerprint = _compute_fingerprint(db, version)
    load_model = cache(partial(ProbeModel, version.directory))
    changed_count = 0
    cursor_fingerprint = f"{fingerprint} {settings.well_exposed}"
    for changed_ids in iter_changed_ids(workspace, probe_scores.SCORING_CURSOR_KEY, cursor_fingerprint):
        with workspace.begin_read() as db:
            outdated_items = probe_scores.find_outdated_items(db, changed_ids, fingerprint, settings.well_exposed)
            item_ids = [item.id for item in outdated_items if not _is_reusable(item.reusable_scores, version)]
            sequences_at_read = probe_scores.load_change_sequences(db, item_ids)
            features = load_item_features(db, item_ids, version.directory.config["spaces"]) if item_ids else []
        predictions = predict_probe_scores(load_model(), version, features) if item_ids else []
        with workspace.begin_write() as db:
            if models.get_active_version(db, settings, "probe").version != version.version:
                break
            # An item that changed while it was being scored is later in the change feed, and is scored then.
            current_sequences = probe_scores.load_change_sequences(db, item_ids)
            tombstones = items.load_tombstones(db, item_ids)
            valid_scores = {
                item_id: scores
                for item_id, scores in zip(item_ids, predictions, strict=True)
                if item_id not in tombstones and current_sequences.get(item_id) == sequences_at_read.get(item_id)
            }
            changed_count += probe_scores.save_probe_scores(db, valid_scores, fingerprint, settings.action_weights)
            probe_scores.mark_realised(db, changed_ids, settings.well_exposed)
    return changed_count


def _is_reusable(scores: ProbeScores | None, version: ModelVersion) -> bool:
    """Return whether `scores` has every target of `version`, and is not from a later version that was rolled back."""
    if scores is None:
        return False
    source_version = int(scores.source.rpartition("@")[2])
    return source_version <= version.version and scores.scores.keys() >= set(version.directory.config["targets"])


def _compute_fingerprint(db: Connection, version: ModelVersion) -> str:
    """Return a hash of the model and the serving vector versions, which is stored with each score."""
    vector_versions = sorted(vectors.get_serving_versions(db).items())
    return hashlib.sha256(f"{version.directory.digest} {vector_versions}".encode()).hexdigest()[:12]


def predict_probe_scores(
    model: ProbeModel, version: ModelVersion, features: Sequence[ItemFeatures]
) -> list[ProbeScores]:
    """Return the scores that `model`, which was loaded from `version`, gives each item of `features`."""
    return [_build_probe_scores(model.targets, predictions, version) for predictions in model(features)]


def _build_probe_scores(targets: Sequence[str], predictions: np.ndarray, version: ModelVersion) -> ProbeScores:
    """Pair `targets` with `predictions`, rounded to four significant digits."""
    scores = {target: float(f"{prediction:.4g}") for target, prediction in zip(targets, predictions, strict=True)}
    return ProbeScores(scores=scores, source=str(version))
