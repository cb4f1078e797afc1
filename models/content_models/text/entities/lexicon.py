"""Finds entities by dictionary matching: the `lexicon` method."""

from collections.abc import Mapping, Sequence

from content_models.text.entities.model import Span, remove_overlaps
from content_models.text.foreign_names import unify_name_separators
from content_models.text.lexicon import Lexicon
from content_models.text.passage import Passage, Word


class EntityLexicon:
    """Matches `terms`, which maps each lower-cased name to its (type, score)."""

    def __init__(self, terms: Mapping[str, Sequence]) -> None:
        # A model from an earlier release may spell a foreign name with a full stop, which no normalised text has.
        self.terms = {unify_name_separators(name): value for name, value in terms.items()}
        self._lexicon = Lexicon(self.terms)

    def match_entities(self, text: str, words: Sequence[Word]) -> list[Span]:
        """Return the leftmost-longest matches in `text`, whose segmentation is `words`."""
        matches = self._lexicon.find_terms(text, words)
        return remove_overlaps([Span(start, start + len(term), *self.terms[term]) for term, start in matches])

    def find_entities(self, passages: Sequence[Passage]) -> list[list[Span]]:
        """Return each passage's entities in text order."""
        return [self.match_entities(passage.text, passage.words) for passage in passages]
