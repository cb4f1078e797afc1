"""Only inflections of a name match it."""

import pytest

from understanding.taxonomy.vocabulary import Vocabulary, VocabularyEntry
from understanding.text.normalise import to_name_key


def is_match(vocabulary_name, tag):
    entry = VocabularyEntry(
        "id", vocabulary_name, vocabulary_name, (), (), False, name_keys=(to_name_key(vocabulary_name),)
    )
    return Vocabulary([entry]).find_entry(tag) is not None


@pytest.mark.parametrize(
    "pair",
    "City:cities Movie:movies Box:boxes House:houses Hero:heroes Shoe:shoes Virus:viruses Game:games Tesla:Tesla's "
    "Watch:watches Class:classes Car:cars Headache:headaches".split(),
)
def test_plural_and_singular_match(pair):
    singular, plural = pair.split(":")
    assert is_match(singular, plural)
    assert is_match(plural, singular)


@pytest.mark.parametrize(
    "pair", "Army:ARM Sony:Son Pope:pop rape:rap Wine:win Mars:Mary News:new July:Julie Plane:plan Cares:car".split()
)
def test_different_words_do_not_match(pair):
    assert not is_match(*pair.split(":"))
