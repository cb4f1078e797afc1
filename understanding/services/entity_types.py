"""Checks the entity types in HTTP requests, where a misspelled type would become a new one in the next training."""

from collections.abc import Collection

from understanding.components.entities.lexicon import BLOCKED_TYPE
from understanding.components.entities.types import list_entity_types
from understanding.errors import Message, UserError
from understanding.pipeline.plan import load_setup
from understanding.store import corrections
from understanding.store.workspace import Workspace


def validate_entity_types(workspace: Workspace, entity_types: Collection[str]) -> None:
    """Raise UserError for one of `entity_types` that no model, setting, decision or correction has."""
    with workspace.begin_read() as db:
        known_types = [*list_entity_types(load_setup(workspace, db)), BLOCKED_TYPE]
        for entity_type in entity_types:
            if entity_type not in known_types and not corrections.has_entity_type(db, entity_type):
                message = Message(
                    "There is no entity type %(type)r; the types are %(types)s. "
                    "To add one, use it in the entity lexicon or in `understanding correct`",
                    type=entity_type,
                    types=", ".join(known_types),
                )
                raise UserError(message)
