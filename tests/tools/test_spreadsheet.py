"""CSV as spreadsheets save and read it."""

import pytest

from accelemu.tools.spreadsheet import as_csv, read_rows, write_csv
from accelemu.uapi.errors import InputError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "é, 1024, 2.5,\n",
        "\r\n;;;\r\né;1.024;2,5;;\r\n",
        "sep=|\né|1024.0|25e-1",
        'é\t"1,024"\t2.5',
    ],
)
def test_it_reads_what_people_save(tmp_path, text, encoding):
    (path := tmp_path / "a.csv").write_bytes(text.encode(encoding))
    ((name, count, time),) = read_rows(path)
    assert (name.text, count.integer("count"), time.number("time")) == ("é", 1024, 2.5)


@pytest.mark.parametrize(
    ("text", "time"),
    [("1.426,5;x", 1426.5), ("1.426.000;x", 1426000), ("1.426;43.5", 1.426), ("1.426,x", 1.426)],
)
def test_a_point_is_read_as_the_rest_of_the_file_has_it(tmp_path, text, time):
    (path := tmp_path / "a.csv").write_text(f"time{';' if ';' in text else ','}other\n{text}\n")
    assert read_rows(path)[1][0].number("time") == time


def test_a_point_that_may_group_thousands_is_not_guessed_at(tmp_path):
    (path := tmp_path / "a.csv").write_text("m;time\n2.048;1.426\n")
    with pytest.raises(InputError, match=r"'1\.426' is ambiguous: write 1426 or 1,426"):
        read_rows(path)[1][1].number("time")


def test_a_bad_cell_is_named_by_row_and_column(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b\n\n1,2.5\n")
    with pytest.raises(InputError, match=r"row 3, column 2: m must be a whole number, not '2\.5'"):
        read_rows(path)[1][1].integer("m")


@pytest.mark.parametrize("text", ["=A1", "+x", "@x", "1-2", "007", "1e3", "MAR1", "TRUE", "'a"])
def test_text_that_a_spreadsheet_would_convert_is_guarded_and_reads_back(tmp_path, text):
    assert as_csv(["conv1", "n"], [[text, -1]]) == f"conv1,n\n'{text},-1\n"
    write_csv(tmp_path / "a.csv", ["name", "n"], [[text, -1]])
    assert read_rows(tmp_path / "a.csv")[1][0].text == text
