"""The entity types that an editor may assign."""

from understanding.components.entities.lexicon import BLOCKED_TYPE, load_entity_lexicon
from understanding.pipeline.stage import Setup
from understanding.profile import ENTITY_TYPES


def list_entity_types(setup: Setup) -> list[str]:
    """Return the built-in types, and those of the active model, the lexicon, the settings and the decided names."""
    settings = setup.settings
    model_config = setup.models["entities"].directory.config
    terms = [*(model_config.get("terms") or {}).values(), *load_entity_lexicon(settings.entity_lexicon).values()]
    entity_types = [
        *ENTITY_TYPES,
        *model_config.get("types", ()),
        *(entity_type for entity_type, _ in terms),
        *(settings.language_model.entity_types if settings.language_model else ()),
        *setup.decided_names.values(),
    ]
    return [entity_type for entity_type in dict.fromkeys(entity_types) if entity_type != BLOCKED_TYPE]
