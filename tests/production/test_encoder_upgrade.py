"""A released workspace moves to the current default encoder, and serves queries and its trained models throughout."""

from dataclasses import dataclass, replace
from unittest import mock

import numpy as np
import pytest

from content_models.model_names import SENTENCE_ENCODER, SHARED_ENCODER
from content_models.pretrained import get_model_version
from content_models.text.encoder.model import Encoder, load_text_encoder
from content_models.vision.fusion.model import concatenate_modalities
from support import DATA_DIRECTORY, WorkspaceHarness, extract_workspace
from understanding.behaviour.item_features import load_item_features
from understanding.components.screen_text.stage import ScreenText, ScreenTextOutput
from understanding.components.video_embedding.stage import VideoEmbedding
from understanding.learning import promotion
from understanding.learning.inference import load_stages
from understanding.pipeline.stage import Job
from understanding.pipeline.task import create_item
from understanding.profile import Ocr
from understanding.services import processing
from understanding.store import schema
from understanding.store.workspace import Workspace

pytestmark = pytest.mark.xdist_group("encoder upgrade")

SPACES = ("text", "video")
ARTICLE_ID = "sample:a01"
VIDEO_ID = "sample:v-cat"
NEW_ID = "sample:new"
LATER_ID = "sample:later"
NEW_TITLE = "小威赢得温网冠军"


def embed_new_title(encoder_name):
    return load_text_encoder(encoder_name).embed_texts([NEW_TITLE])[0]


@dataclass
class Snapshot:
    """What the store answers at one time."""

    versions: dict[str, str]
    vectors: dict[str, dict[str, np.ndarray]]
    """By space and item id."""
    model_vectors: dict[str, dict[str, np.ndarray]]
    """The vectors that the released click model reads, by item id and space."""
    search_ids: list[str]
    query_encoders: set[str]
    similar_ids: list[str]
    recommendation_models: set[str]


def take_snapshot(harness):
    store = harness.store
    embeddings = {space: store.embeddings(space=space) for space in SPACES}
    plan = harness.create_plan()
    with plan.workspace.begin_read() as db:
        features = load_item_features(
            db, embeddings["text"].ids, plan.setup.models["clicks"].directory.config["spaces"]
        )
    with mock.patch.object(Encoder, "embed_texts", autospec=True, side_effect=Encoder.embed_texts) as embed_texts:
        matches = store.search("tennis")
    return Snapshot(
        versions={space: result.version for space, result in embeddings.items()},
        vectors={space: dict(zip(result.ids, result.vectors, strict=True)) for space, result in embeddings.items()},
        model_vectors={item.id: item.vectors for item in features},
        search_ids=[match.id for match in matches],
        query_encoders={call.args[0].config.name for call in embed_texts.call_args_list},
        similar_ids=[match.id for match in store.similar(ARTICLE_ID)],
        recommendation_models={recommendation.model for recommendation in store.recommend("simulated-1")},
    )


@pytest.fixture(scope="module")
def upgrade(tmp_path_factory):
    """The harness of the upgraded workspace, and its snapshots before, during and after the backfill."""
    directory = tmp_path_factory.mktemp("upgrade")
    harness = WorkspaceHarness(extract_workspace(DATA_DIRECTORY / "workspace-0006.tar.xz", directory), directory / "in")
    snapshots = {"before": take_snapshot(harness)}
    harness.create_plan().sync_store()
    harness.ingest_content([{"id": "new", "title": NEW_TITLE}, {"id": "v-cat", "tags": ["猫"]}], source="sample")

    def take_first_snapshot(_item_count):
        if "during" not in snapshots:
            snapshots["during"] = take_snapshot(harness)

    with pytest.MonkeyPatch.context() as patch:
        # The first batch has the new item, the edited one, and a part of the backfill.
        patch.setattr("understanding.pipeline.runner.BATCH_ITEMS", {"video": 1, "text": 16})
        patch.setattr("understanding.pipeline.runner.MAX_WORKER_THREADS", {"video": 1, "text": 1})
        processing.run_pass(harness.create_plan(), "video", "test")
        processing.run_pass(harness.create_plan(), "text", "test", progress=take_first_snapshot)
    harness.ingest_content([{"id": "later", "title": NEW_TITLE}], source="sample")
    harness.process_pending()
    snapshots["after"] = take_snapshot(harness)
    return harness, snapshots


@pytest.fixture
def before(upgrade):
    return upgrade[1]["before"]


@pytest.fixture
def during(upgrade):
    return upgrade[1]["during"]


@pytest.fixture
def after(upgrade):
    return upgrade[1]["after"]


def test_released_versions_serve_during_the_backfill(before, during):
    assert during.versions == before.versions
    assert during.versions["text"] == get_model_version(SENTENCE_ENCODER)


def test_stored_vectors_are_unchanged_during_the_backfill(before, during):
    unedited_ids = before.vectors["text"].keys() - {VIDEO_ID}
    assert all(np.array_equal(during.vectors["text"][key], before.vectors["text"][key]) for key in unedited_ids)


def test_new_item_is_found_during_the_backfill(during):
    assert NEW_ID in during.search_ids[:3]
    assert NEW_ID in during.similar_ids[:3]


def test_edited_video_keeps_a_vector_during_the_backfill(during):
    assert VIDEO_ID in during.vectors["video"]


def test_screen_text_is_embedded_by_the_encoder_of_each_version(upgrade, before, after):
    harness, _ = upgrade
    setup = replace(harness.create_plan().setup, serving=before.versions)
    [stage] = load_stages([VideoEmbedding], setup)
    screen_text = ScreenTextOutput(ocr=Ocr(topic=NEW_TITLE), watermark=None, marks=[])
    [output] = stage.run([Job(create_item(), (), {ScreenText.name: screen_text})])
    vectors_by_version = {vector.version: vector.values for vector in stage.vectors(output)}
    for snapshot, encoder_name in ((before, SENTENCE_ENCODER), (after, SHARED_ENCODER)):
        expected_vector = concatenate_modalities({"ocr": embed_new_title(encoder_name)})
        assert vectors_by_version[snapshot.versions["video"]] == pytest.approx(expected_vector, abs=1e-3)


def test_both_spaces_switch_after_the_backfill(before, after):
    assert after.versions["text"] == get_model_version(SHARED_ENCODER)
    assert after.versions["video"] != before.versions["video"]


def test_no_item_loses_its_vector(before, after):
    assert after.vectors["text"].keys() == {*before.vectors["text"], NEW_ID, LATER_ID}
    assert after.vectors["video"].keys() == before.vectors["video"].keys()


@pytest.mark.parametrize("item_id", [NEW_ID, LATER_ID])
def test_new_item_has_a_vector_of_the_new_encoder_after_the_backfill(after, item_id):
    expected_vector = embed_new_title(SHARED_ENCODER)
    assert after.vectors["text"][item_id] == pytest.approx(expected_vector, abs=1e-3)


def test_queries_are_embedded_by_the_encoder_of_the_serving_version(during, after):
    assert during.query_encoders == {SENTENCE_ENCODER}
    assert after.query_encoders == {SHARED_ENCODER}


def test_released_click_model_serves_throughout(during, after):
    assert during.recommendation_models == {"clicks@2"}
    assert after.recommendation_models == {"clicks@2"}


@pytest.mark.parametrize("space", SPACES)
def test_released_click_model_keeps_the_vectors_that_it_was_trained_on(during, after, space):
    item_vectors = during.vectors[space].items()
    assert all(np.array_equal(after.model_vectors[item_id][space], vector) for item_id, vector in item_vectors)


def test_later_item_gets_the_vector_that_the_released_click_model_needs(during, after):
    assert np.array_equal(after.model_vectors[LATER_ID]["text"], during.vectors["text"][NEW_ID])


def test_released_vectors_are_deleted_once_no_active_model_reads_them(upgrade, before):
    harness, _ = upgrade
    workspace = Workspace(harness.home)
    released_vectors = schema.vectors.select().where(schema.vectors.c.version.in_(before.versions.values()))

    def count_vectors_after_rollback(task):
        promotion.roll_back_tasks(workspace, task)
        harness.create_plan().sync_store()
        with workspace.begin_read() as db:
            return len(db.execute(released_vectors).all())

    assert count_vectors_after_rollback("clicks") == sum(len(before.vectors[space]) for space in SPACES) + 2
    assert count_vectors_after_rollback("probe") == 0
