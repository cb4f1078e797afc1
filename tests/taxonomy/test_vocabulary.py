"""The hierarchy of a tag vocabulary, and the consistency of the built-in one."""

import pytest

from understanding.errors import UserError
from understanding.taxonomy.classes import load_taxonomy
from understanding.taxonomy.vocabulary import load_built_in_vocabulary, load_vocabulary


def load_rows(tmp_path, rows):
    path = tmp_path / "tags.csv"
    path.write_text(f"id,name,broader,related\n{rows}")
    return load_vocabulary(path)


def test_broader_tags_resolve_by_id_or_name(tmp_path):
    vocabulary = load_rows(tmp_path, "1,温网,2,\n2,网球,球类,發球|ACE\n3,球类,,\n")
    assert [entry.id for entry in vocabulary.iter_ancestors(vocabulary.by_id["1"])] == ["2", "3"]
    assert vocabulary.list_evidence_terms(vocabulary.by_id["2"]) == ["发球", "ace", "温网"]


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        ("1,温网,网球,\n", r"tags.csv: the broader tag '网球' of 温网 has no row"),
        ("1,温网,2,\n2,网球,1,\n", r"tags.csv: the broader tags of 温网 form a cycle"),
    ],
)
def test_invalid_hierarchy_is_rejected(tmp_path, rows, expected_message):
    with pytest.raises(UserError, match=expected_message):
        load_rows(tmp_path, rows)


def test_built_in_tags_have_classes_of_the_built_in_taxonomy():
    taxonomy = load_taxonomy(None)
    class_names = {entry.class_name for entry in load_built_in_vocabulary().entries} - {""}
    assert [name for name in class_names if not taxonomy.find_class(name)] == []
