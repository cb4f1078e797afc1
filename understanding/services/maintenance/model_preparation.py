"""Download and compile the models that the settings need, for an image or a machine with no network."""

import tempfile
from pathlib import Path

import numpy as np

from understanding.errors import Outage
from understanding.pipeline.plan import create_plan
from understanding.services import ingest, processing
from understanding.store.workspace import Workspace

SAMPLE_DIRECTORY = Path(__file__).parents[2] / "sample"
_STORE_SETTINGS = ("store_url", "storage_url", "media_url", "public_media_url", "redis_url")


def prepare_models(workspace: Workspace) -> None:
    """Fill the caches with the models of search and of the enabled stages. The store of `workspace` is only read."""
    stages = [stage for stage in create_plan(workspace).stages.values() if not stage.off()]
    for stage in stages:
        stage.load()
    _process_sample(workspace)
    _prepare_models_on_demand(workspace, {stage.name for stage in stages})


def _process_sample(workspace: Workspace) -> None:
    """Run the sample feed in a temporary store, because the stages load their encoders only at their first batch."""
    with tempfile.TemporaryDirectory() as home:
        overrides = dict.fromkeys(_STORE_SETTINGS) | {"home": Path(home), "sources": {}}
        temporary_workspace = Workspace(workspace.settings.model_copy(update=overrides))
        plan = create_plan(temporary_workspace)
        ingest.ingest_paths(plan, [SAMPLE_DIRECTORY])
        failures = processing.process_pending(plan, "cli")
        temporary_workspace.close()
    if failures:
        raise Outage(f"A model failed on the sample feed: {failures[0]}")


def _prepare_models_on_demand(workspace: Workspace, stage_names: set[str]) -> None:
    """Load the models that only speech or a search query would."""
    from content_models.audio.voice_activity import FRAME_SAMPLES, compute_voice_probabilities
    from content_models.audio.whisper.model import Whisper
    from content_models.model_names import WHISPER
    from content_models.vision.image_text.siglip import embed_descriptions

    embed_descriptions(["a query"])
    if "speech" in stage_names:
        compute_voice_probabilities(np.zeros(FRAME_SAMPLES, np.float32))
        Whisper(workspace.settings.speech_model or WHISPER)
