"""Score the extraction of saved pages, beside trafilatura's defaults. `features.py` times both.

A page is right if it has the labelled title, first and last sentence, and lacks a phrase from the site's menus.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC
from pathlib import Path

import trafilatura

from harness import Row, create_parser
from understanding.errors import UserError
from understanding.feed.documents import read_document
from understanding.tables.streams import open_bytes

type Extraction = tuple[str, str] | None
"""A title and a body, or None if the page has no article."""


def extract_with_understanding(path: Path) -> Extraction:
    with suppress(UserError):
        fields = read_document(path, None, UTC, [])
        return fields["title"], fields["body"]
    return None


def extract_with_trafilatura(path: Path) -> Extraction:
    with open_bytes(path) as stream:
        text = trafilatura.extract(stream.read(), output_format="json", with_metadata=True)
    document = json.loads(text or "null")
    return document and (document["title"] or "", document["text"])


def list_faults(extraction: Extraction, label: Row) -> list[str]:
    """Return the names of the checks that `extraction` fails. Whitespace is ignored."""
    if extraction is None or label["title"] is None:
        return [] if extraction is label["title"] else ["article"]
    title, body = ("".join(text.split()) for text in extraction)
    expected = {key: "".join(label[key].split()) for key in ("title", "first", "last", "must_not_contain")}
    checks = {
        "title": title == expected["title"],
        "first": expected["first"] in body,
        "last": expected["last"] in body,
        "menus": expected["must_not_contain"] not in body,
    }
    return [name for name, is_passed in checks.items() if not is_passed]


def print_result(name: str, extract: Callable[[Path], Extraction], directory: Path, labels: list[Row]) -> None:
    faults_by_path = {label["path"]: list_faults(extract(directory / label["path"]), label) for label in labels}
    failures = [f"{path}: {', '.join(faults)}" for path, faults in faults_by_path.items() if faults]
    print(f"| {name} | {len(labels) - len(failures)} of {len(labels)} | {'; '.join(failures)} |")


def main() -> None:
    directory = create_parser(__doc__).parse_args().data_directory / "pages" / "saved_pages"
    labels = [json.loads(line) for line in (directory / "labels.jsonl").read_text(encoding="utf-8").splitlines()]
    print("| Extractor | Right | Faults |\n|---|---|---|")
    print_result("understanding", extract_with_understanding, directory, labels)
    print_result("trafilatura", extract_with_trafilatura, directory, labels)


if __name__ == "__main__":
    main()
