"""The CSV writer of the exports, beside the standard library's."""

import csv
import io
from datetime import UTC, datetime

from hypothesis import given, settings
from hypothesis import strategies as st

from understanding.services.export.formats import write_csv
from understanding.tables.formulas import escape_formula


def encode_csv(header, rows):
    output_file = io.BytesIO()
    write_csv(header, rows, output_file)
    return output_file.getvalue()


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.lists(st.text("\"',\r\n\t =-[{%字😀"), min_size=1), min_size=1))
def test_text_cells_are_written_as_the_csv_module_writes_them(rows):
    expected_file = io.StringIO(newline="")
    csv.writer(expected_file, quoting=csv.QUOTE_ALL).writerows(map(escape_formula, row) for row in rows)
    assert encode_csv(rows[0], rows[1:]) == expected_file.getvalue().encode("utf-8-sig")


def test_other_cells_are_json():
    row = [None, True, -1.5, datetime(2027, 1, 2, tzinfo=UTC), [], {"名": 'a"b'}]
    _, cells = csv.reader(io.StringIO(encode_csv(["header"], [row]).decode("utf-8-sig")))
    assert cells == ["", "true", "'-1.5", "2027-01-02T00:00:00Z", "[]", '{"名":"a\\"b"}']
