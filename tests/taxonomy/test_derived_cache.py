"""What is parsed from a vocabulary is cached on disk, by the file's content."""

import pytest

from understanding.taxonomy import vocabulary


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("UNDERSTANDING_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def vocabulary_path(tmp_path):
    path = tmp_path / "tags.csv"
    path.write_text("name,aliases\n網球,Tennis\n", encoding="utf-8")
    return path


def load_in_new_process(path):
    vocabulary._read_vocabulary.cache_clear()
    return vocabulary.load_vocabulary(path).entries


def test_unchanged_file_is_not_parsed_again(cache_directory, vocabulary_path, monkeypatch):
    parsed_entries = vocabulary._parse_entries(vocabulary_path)
    load_in_new_process(vocabulary_path)
    monkeypatch.delattr(vocabulary, "_parse_entries")

    assert load_in_new_process(vocabulary_path) == parsed_entries
    assert parsed_entries[0].name_keys == ("网球", "tennis")


def test_changed_file_is_parsed_again(cache_directory, vocabulary_path):
    load_in_new_process(vocabulary_path)
    vocabulary_path.write_text("name\n足球\n", encoding="utf-8")

    assert [entry.name for entry in load_in_new_process(vocabulary_path)] == ["足球"]


def test_truncated_cache_entry_is_replaced(cache_directory, vocabulary_path):
    expected_entries = load_in_new_process(vocabulary_path)
    [entry_path] = cache_directory.glob("*/*.json")
    entry_path.write_bytes(entry_path.read_bytes()[:10])

    assert load_in_new_process(vocabulary_path) == expected_entries


def test_vocabulary_loads_without_a_writable_cache(cache_directory, vocabulary_path):
    cache_directory.write_text("a file, where the directory should be")

    assert [entry.name for entry in load_in_new_process(vocabulary_path)] == ["網球"]
