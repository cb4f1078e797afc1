"""Entity linking: resolves each name to a node of the graph."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set

from understanding.knowledge.vocabulary import (
    ALIAS,
    ITEM_LINK,
    SYMMETRIC_RELATIONS,
    normalize_name,
    normalize_relation,
    select_most_frequent,
)
from understanding.store.graph import Claim
from understanding.store.lexicon import LexiconEntry
from understanding.store.linked_claims import LinkedClaim

FILE_SPELLING_WEIGHT = 10**9
"""A node is named by its most frequent spelling. This weight makes a file's spelling beat any item's."""
SAME_NODE_WEIGHT = 2
"""The score of a candidate node that the item also names unambiguously. Each neighbour that it names scores 1."""

_TYPE_GROUPS = {"organization": "place", "attraction": "place", "book": "video", "game": "video", "music": "video"}
"""Entity types that are often confused with each other count as one type."""

type TypedName = tuple[str, str | None]
"""A name, and its entity type if that is known."""


class LexiconBuilder:
    """Merges names into nodes by normalized spelling and by aliases, and gives each node a name and a type."""

    def __init__(
        self,
        file_names: Iterable[str],
        mention_counts: Mapping[TypedName, int],
        aliases: Iterable[tuple[str, str]],
        homonyms: Iterable[str] = (),
        organization_keys: Set[str] = frozenset(),
    ) -> None:
        """`file_names` come from files of triples, `mention_counts` from items, and `aliases` are pairs (name, alias).

        `homonyms` are aliases that are also the names of nodes of their own. `organization_keys` are the normalized
        names that are organisations even where the entity model found a person.
        """
        self._homonym_keys = set(map(normalize_name, homonyms))
        self._organization_keys = organization_keys
        spelling_counts = Counter[tuple[str, str]]()
        for name in file_names:
            spelling_counts[normalize_name(name), name] += FILE_SPELLING_WEIGHT
        for (name, _), count in mention_counts.items():
            spelling_counts[normalize_name(name), name] += count
        # A key is a normalized name.
        self._display_name_by_key = select_most_frequent(spelling_counts)
        self._target_keys_by_alias_key: defaultdict[str, set[str]] = defaultdict(set)
        for name, alias in sorted(aliases):
            self._add_alias(normalize_name(name), normalize_name(alias))
        self._node_types = self._infer_node_types(mention_counts)

    def _add_alias(self, target_key: str, alias_key: str) -> None:
        """Make `alias_key` resolve to `target_key`, unless `target_key` already resolves to `alias_key`."""
        if alias_key != target_key and alias_key not in self._find_root_keys(target_key):
            self._target_keys_by_alias_key[alias_key].add(target_key)

    def _infer_node_types(self, mention_counts: Mapping[TypedName, int]) -> dict[str, str]:
        """Return each node's most frequent entity type among the mentions that resolve to it alone."""
        type_counts = Counter[tuple[str, str]]()
        for (name, entity_type), count in mention_counts.items():
            nodes = self.resolve_nodes(name)
            corrected_type = _correct_type(entity_type, normalize_name(name) in self._organization_keys)
            if corrected_type and len(nodes) == 1:
                type_counts[nodes[0], corrected_type] += count
        return select_most_frequent(type_counts)

    def _find_root_keys(self, key: str) -> set[str]:
        """Return the keys at which the alias chains from `key` end. For a cycle, that is its smallest key."""
        visited_keys = [key]
        root_keys = set()
        for current_key in visited_keys:  # breadth-first: the list grows during the loop
            target_keys = self._target_keys_by_alias_key.get(current_key, ())
            if not target_keys or current_key in self._homonym_keys:
                root_keys.add(current_key)
            if current_key == key or current_key not in self._homonym_keys:
                visited_keys += [target_key for target_key in target_keys if target_key not in visited_keys]
        return root_keys or {min(visited_keys)}

    def resolve_nodes(self, name: str) -> list[str]:
        """Return the nodes that `name` may refer to: several for an ambiguous alias, and otherwise one."""
        key = normalize_name(name)
        if key not in self._target_keys_by_alias_key:
            return [self._display_name_by_key.get(key, name)]
        return [self._display_name_by_key.get(root_key, root_key) for root_key in sorted(self._find_root_keys(key))]

    def resolve_file_name(self, name: str) -> list[str]:
        """Return the nodes that `name` may refer to in a file of triples, where a homonym is its own node."""
        key = normalize_name(name)
        return [self._display_name_by_key.get(key, name)] if key in self._homonym_keys else self.resolve_nodes(name)

    def iter_entries(self, keys: Iterable[str] | None = None) -> Iterator[LexiconEntry]:
        """Yield the entries of the known names among the normalized `keys`, or of every name and alias."""
        for key in self._display_name_by_key if keys is None else keys:
            if key in self._display_name_by_key:
                for node in self.resolve_nodes(self._display_name_by_key[key]):
                    yield LexiconEntry(key, node, self._node_types.get(node), key in self._organization_keys)

    def list_ambiguous_spellings(self) -> list[str]:
        """Return the normalized aliases that may refer to several nodes."""
        return [key for key in self._target_keys_by_alias_key if len(self._find_root_keys(key)) > 1]


class EntityLinker:
    """Disambiguates the names of an item. It needs only the lexicon's entries of those names."""

    def __init__(self, entries: Iterable[LexiconEntry]) -> None:
        self._entries_by_key: dict[str, list[LexiconEntry]] = {}
        for entry in entries:
            self._entries_by_key.setdefault(entry.spelling, []).append(entry)

    def _get_entries(self, name: str) -> list[LexiconEntry]:
        key = normalize_name(name)
        return self._entries_by_key.get(key) or [LexiconEntry(key, name, None)]

    def resolve_nodes(self, name: str) -> list[str]:
        """Return the nodes that `name` may refer to: several for an ambiguous alias, and otherwise one."""
        return [entry.node for entry in self._get_entries(name)]

    def list_ambiguous_nodes(self) -> set[str]:
        """Return the nodes that an ambiguous alias may refer to."""
        return {entry.node for entries in self._entries_by_key.values() if len(entries) > 1 for entry in entries}

    def link_names(self, names: Sequence[TypedName], neighbours_by_node: Mapping[str, Set[str]]) -> dict[str, str]:
        """Return the node of each of one item's `names` that can be linked.

        A name is not linked to a node of another type. An ambiguous alias is linked to the candidate that is, or is
        adjacent to, the most of the item's unambiguous nodes. After a tie it stays unlinked.
        """
        # Reversed, so that the first type of a repeated name is the one that counts.
        candidates_by_name = {
            name: [entry.node for entry in self._get_entries(name) if _is_type_compatible(entry, entity_type)]
            for name, entity_type in reversed(names)
        }
        unambiguous_nodes = {nodes[0] for nodes in candidates_by_name.values() if len(nodes) == 1}
        node_by_name = {}
        for name, _ in names:
            candidates = candidates_by_name[name]
            scores = [_score_context(node, unambiguous_nodes, neighbours_by_node) for node in candidates]
            if scores and scores.count(max(scores)) == 1:
                node_by_name[name] = candidates[scores.index(max(scores))]
        return node_by_name


def link_claim(
    claim_id: int, claim: Claim, resolve_name: Callable[[str], list[str]], node_by_name: Mapping[str, str]
) -> list[LinkedClaim]:
    """Return `claim` with nodes in place of its names, or nothing if a name is ambiguous or both are one node.

    `node_by_name` has the names that the claim's item has disambiguated.
    """
    relation = normalize_relation(claim.relation)
    if relation == ALIAS:
        node_pairs = [(node, node) for node in resolve_name(claim.head)]
    elif relation == ITEM_LINK:
        node_pairs = [(claim.head, resolve_name(claim.tail)[0])]
    else:
        heads, tails = (
            [node_by_name[name]] if name in node_by_name else resolve_name(name) for name in (claim.head, claim.tail)
        )
        if len(heads) > 1 or len(tails) > 1 or heads == tails:
            return []
        head, tail = sorted(heads + tails) if relation in SYMMETRIC_RELATIONS else heads + tails
        node_pairs = [(head, tail)]
    return [
        LinkedClaim(head, relation, tail, claim_id, claim.confidence, claim.item_id, claim.origin)
        for head, tail in node_pairs
    ]


def _correct_type(entity_type: str | None, is_organization: bool) -> str | None:
    return "organization" if is_organization and entity_type == "person" else entity_type


def _is_type_compatible(entry: LexiconEntry, entity_type: str | None) -> bool:
    entity_type = _correct_type(entity_type, entry.is_organization)
    if not entity_type or not entry.type:
        return True
    return _TYPE_GROUPS.get(entity_type, entity_type) == _TYPE_GROUPS.get(entry.type, entry.type)


def _score_context(node: str, context_nodes: Set[str], neighbours_by_node: Mapping[str, Set[str]]) -> int:
    score = len(context_nodes & neighbours_by_node.get(node, set()))
    if node in context_nodes:
        score += SAME_NODE_WEIGHT
    return score
