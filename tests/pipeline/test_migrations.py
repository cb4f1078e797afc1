"""The store's migrations."""

from importlib import import_module

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import select

from understanding.errors import UserError
from understanding.services.editing.corrections import decide_name
from understanding.store import corrections, graph, schema
from understanding.store.schema_versions import upgrade_schema
from understanding.store.workspace import Workspace

pytestmark = [pytest.mark.both_databases, pytest.mark.usefixtures("harness")]


def apply_migration(db, module_name):
    with Operations.context(MigrationContext.configure(db)):
        import_module(f"understanding.store.migrations.versions.{module_name}").upgrade()


def test_migrations_build_the_schema():
    with Workspace().begin_write() as db:
        schema.metadata.drop_all(db)
        db.exec_driver_sql("DELETE FROM alembic_version")
        upgrade_schema(db, "the store")
        context = MigrationContext.configure(db, opts={"compare_server_default": True})
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == schema.SCHEMA_REVISION


def test_store_from_newer_release_is_refused():
    with Workspace().begin_write() as db:
        db.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(UserError, match="newer release"):
        Workspace()


def test_migration_indexes_the_authors_of_stored_profiles(harness):
    harness.store.submit([{"id": "signed", "title": "题", "author": "Ａnn Li"}, {"id": "unsigned", "title": "题"}])
    with Workspace().begin_write() as db:
        db.execute(schema.facets.delete())
        apply_migration(db, "0010_author_facets")
    assert [profile.id for profile in harness.store.query(author="ann li")] == ["signed"]


def test_migration_sets_the_state_of_past_profiles():
    documents = ['{"state":"done","extra":{"state":"failed"}}', '{"state":"failed"}']
    rows = [
        {"item_id": "a", "saved_at": index + 0.1, "replaced_at": 9, "revision": index, "document": document}
        for index, document in enumerate(documents)
    ]
    with Workspace().begin_write() as db:
        db.execute(schema.past_profiles.insert(), rows)
        db.exec_driver_sql("ALTER TABLE past_profiles DROP COLUMN state")
        db.exec_driver_sql("ALTER TABLE changes DROP COLUMN content_sequence")
        apply_migration(db, "0012_serving_columns")
        states = db.scalars(select(schema.past_profiles.c.state).order_by(schema.past_profiles.c.saved_at)).all()
    assert states == ["done", "failed"]


def test_migration_respells_the_keys_of_foreign_names():
    decisions = [("乔治·布什", "book"), ("乔治.布什", "person"), ("托尼.布莱尔", "book"), ("托尼·布莱尔", "person")]
    spellings = {("乔治.布什", "布什", None), ("乔治·布什", "布什", None), ("托尼.布莱尔", "布莱尔", None)}
    with Workspace().begin_write() as db:
        for name, entity_type in [*decisions, ("node.js", "product")]:
            corrections.save_name_decision(db, name, entity_type, "editor")
        graph.replace_node_names(db, [], spellings)
        apply_migration(db, "0013_name_separators")
        expected_types = {"乔治·布什": "person", "托尼·布莱尔": "person", "node.js": "product"}
        assert corrections.load_decided_names(db) == expected_types
        assert sorted(graph.list_spellings(db)) == [("乔治·布什", "布什"), ("托尼·布莱尔", "布莱尔")]


def test_released_decision_on_text_that_is_now_noise_can_be_deleted():
    workspace = Workspace()
    with workspace.begin_write() as db:
        corrections.save_name_decision(db, "[doge]", "person", "editor")
    decide_name(workspace, "[doge]", None, "editor")
    with workspace.begin_read() as db:
        assert corrections.load_decided_names(db) == {}
