"""Parses the correction of a category."""

from collections.abc import Iterator

from understanding.components.corrections import CorrectionContext, CorrectionRequest, CorrectionValue
from understanding.errors import Message, UserError
from understanding.taxonomy.class_names import build_class_hint


def parse_corrections(request: CorrectionRequest, context: CorrectionContext) -> Iterator[CorrectionValue]:
    """Yield the class of the taxonomy that `request.category` names."""
    if request.category is None:
        return
    taxonomy = context.label_schema.taxonomy
    taxonomy_class = taxonomy.find_class(request.category)
    if not taxonomy_class:
        name = request.category if isinstance(request.category, str) else "/".join(request.category)
        hint = build_class_hint(taxonomy, name)
        raise UserError(
            Message("%(name)r is not the id, the path or an alias of one class; %(hint)s", name=name, hint=hint)
        )
    yield "category", {"id": taxonomy_class.id, "path": taxonomy_class.path, "path_en": taxonomy_class.path_en}
