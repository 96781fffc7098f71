"""CSV, text and manifest files, clean and as people really save them."""

import csv
import gzip
import json
import tracemalloc

import numpy as np
import pytest

from gpuloader.core.errors import BadRows
from gpuloader.core.settings import settings
from gpuloader.sources.csv import CsvSource
from gpuloader.sources.manifest import ManifestSource
from gpuloader.sources.text import TextSource
from tests.sources.reading import images, read, write_tree

pytestmark = pytest.mark.filterwarnings("error")

TABLE = 'id,text,score\n1,"a, ""b""\nc",0.5\n-2,café,1e3\n'
TYPES = [0, "", 0.0]
ROWS = {"id": [1, -2], "text": ['a, "b"\nc', "café"], "score": [0.5, 1000]}


@pytest.fixture
def save(tmp_path):
    def save(content, name="data"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE,
        TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        TABLE.rstrip(),
        "\n,,\n" + TABLE + "  \n,,\n\n",
        "sep=,\n" + TABLE,
        'id , text,score,,\n 1 ,"a, ""b""\nc", .5,,\n-2.0,café,1000,,\n',
        'id, text, score\n1, "a, ""b""\nc", 0.5\n-2, café, 1e3\n',
        TABLE.replace("-2,", "\ufeffid,text,score\n-2,"),
    ],
    ids=["clean", "BOM", "CRLF", "CR", "no last newline", "empty rows", "sep line", "spreadsheet", "typed", "joined"],
)
def test_a_table_reads_the_same_however_it_was_saved(save, text):
    source = CsvSource(save(text), column_defaults=TYPES)
    assert read(source) == ROWS
    assert [source.read_column(name).dtype for name in ("id", "score")] == [np.int32, np.float32]


def test_what_the_csv_module_writes_comes_back(tmp_path):
    rng = np.random.default_rng(0)
    rows = [[f"{row}", "".join(rng.choice(list('a;"\n é😀'), rng.integers(5)))] for row in range(5000)]
    with open(tmp_path / "data", "w", newline="", encoding="utf-16") as file:
        csv.writer(file, delimiter=";").writerows(rows)
    source = CsvSource(tmp_path / "data", ";", [0], ["number", "text"], encoding="utf-16")
    assert read(source) == {"number": list(range(5000)), "text": [text for _, text in rows]}


def test_defaults_give_types_and_fill_empty_fields(save):
    path = save(",a,b,c\n,,,007\n1,nan,x,\n")
    rows = read(CsvSource(path, column_defaults=[9, 1.5, "none"]))
    np.testing.assert_equal(rows, {"column_0": [9, 1], "a": [1.5, np.nan], "b": ["none", "x"], "c": ["007", ""]})


def test_files_are_sorted_by_name_and_matched_by_column_name(save, tmp_path):
    files = [save("B,a\r\n4,3\r\n", "2.csv"), save("a,b\n\n1,2\n", "1.csv"), save("", "3.csv")]
    save(b"\0\5\26\7", "._1.csv")
    for argument in (files, tmp_path / "*.csv", [str(tmp_path / "?.csv"), files[0]]):
        source = CsvSource(argument)
        assert read(source) == {"a": ["1", "3"], "b": ["2", "4"]}
    assert [source.describe(row) for row in (0, 1)] == [f"line 3 of {files[1]}", f"line 2 of {files[0]}"]
    with pytest.raises(ValueError, match="header of .*4.csv has a, c, but"):
        CsvSource([*files, save("a,c\n1,2\n", "4.csv")])


def test_with_column_names_the_first_line_is_data(save):
    with pytest.warns(UserWarning, match="looks like a header"):
        assert read(CsvSource(save("a,b\n1,2\n"), column_names=["a", "b"])) == {"a": ["a", "1"], "b": ["b", "2"]}


@pytest.mark.parametrize(
    ("default", "field"),
    [(0, text) for text in ("1.9", "2abc", "1_0", "3.000", "2147483648", "9" * 5000)]
    + [(0.0, text) for text in ("1,5", "1e39", "NA", "$3")],
    ids=lambda value: str(value)[:10],
)
def test_a_doubtful_number_is_refused_with_its_place(save, default, field):
    with pytest.raises(ValueError, match="line 3 of .*data, column 'n', holds"):
        CsvSource(save(f"n\n1\n{field}\n"), ";", [default])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b\n1;2\n", "field_delim=';'"),
        ("a\tb\n1,5\t2\n", r"field_delim='\\t'"),
        ("Reviews\n\na,b\n1,2\n", "line 3 .* title above the header"),
        ("Reviews,,\na,b,c\n1,2,3\n", "line 2 .* title above the header"),
        ("a,b\n1,2\n3\n", "line 3 .* has 1 fields"),
        ('a,b\n1,"2\n3,4\n', "line 2 .* not valid CSV"),
        ("Details,,Values\na,b,c\n1,2,3\n", "empty or repeated"),
        ("a,a\n1,2\n", "repeated"),
        ("5.1,3\n4.9,2\n", "Pass column_names"),
        ("a,b\n", "no row"),
        ("", "no row"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(save, content, message):
    with pytest.raises(ValueError, match=message):
        CsvSource(save(content), column_defaults=["", ""])


def test_bad_csv_arguments_are_named(save, tmp_path):
    for name, value in [("field_delim", ", "), ("column_defaults", [0] * 4), ("encoding", "ansi?")]:
        with pytest.raises(ValueError, match=name):
            CsvSource(save(TABLE), **{name: value})
    with pytest.raises(TypeError, match="column_defaults"):
        CsvSource(save(TABLE), column_defaults=[None])
    for files, message in [(tmp_path / "*.tsv", "no file matches.*holds data"), (tmp_path, "folder"), ([], "empty")]:
        with pytest.raises(ValueError, match=message):
            CsvSource(files)


@pytest.mark.parametrize("source", [CsvSource, TextSource, ManifestSource])
@pytest.mark.parametrize("content", [TABLE.encode("utf-16"), TABLE.encode("utf-16-le"), gzip.compress(b"a"), b"\n\xe9"])
def test_a_file_that_is_not_utf8_text_is_named(save, source, content):
    with pytest.raises(ValueError, match=r"line \d of .*data .*save it as UTF-8"):
        source(save(content))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_text_drops_line_ends_and_empty_lines_only(save, ending):
    source = TextSource(save(ending.join(["\ufeffone", "", "  ", "a\u2028b\x0c", "猫"]), "[1].txt"))
    assert read(source) == {"text": ["one", "  ", "a\u2028b\x0c", "猫"]}
    assert source.describe(1).startswith("line 3 of")


def test_text_takes_an_encoding_and_has_limits(save):
    assert read(TextSource(save("café".encode("cp1252")), encoding="cp1252")) == {"text": ["café"]}
    with pytest.raises(ValueError, match="no line of text"):
        TextSource(save("\n\n"))
    settings.max_record_bytes = 100
    with pytest.raises(ValueError, match="line 2 .* longer than the limit"):
        TextSource(save("a\n" + "b" * 200))


@pytest.mark.parametrize("source", [TextSource, CsvSource])
def test_one_long_line_does_not_widen_the_others(save, source):
    path, field_limit = save("text\n" + "a\n" * 2000 + "b" * 1_000_000), csv.field_size_limit()
    source(path)
    tracemalloc.start()
    rows = source(path).read_column("text").rows()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert rows[-2:] == ["a", "b" * 1_000_000] and peak < 20_000_000
    assert csv.field_size_limit() == field_limit


def entry(source, usage, *names):
    annotation = [{"type": "modelarts/image_classification", "name": name} for name in names]
    return json.dumps({"source": str(source), "usage": usage, "annotation": annotation}) + "\n"


@pytest.fixture
def manifest(save, tmp_path):
    write_tree(tmp_path, ["1.jpg", "2.jpg", "猫/3.jpg"])
    rows = [(tmp_path / "1.jpg", "TRAIN", "dog"), ("2.jpg", "train", "emu", "cat"), ("猫/3.jpg", "eval", "emu")]
    return save("".join(entry(*row) for row in [*rows, ("1.jpg", "inference")]))


def test_manifest_usages_share_one_numbering(manifest):
    train = ManifestSource(manifest)
    assert images(train) == [b"1.jpg", b"2.jpg"] and read(train)["label"] == [1, [2, 0]]
    assert [row.dtype for row in train.read_column("label").rows()] == [np.int32] * 2
    evaluation = ManifestSource(manifest, "eval")
    assert images(evaluation) == ["猫/3.jpg".encode()] and read(evaluation)["label"] == [2]
    assert train.class_indexing == evaluation.class_indexing == {"cat": 0, "dog": 1, "emu": 2}
    assert read(ManifestSource(manifest, "inference"))["label"] == [[]]


def test_class_indexing_drops_labels_and_the_rows_left_with_none(manifest):
    source = ManifestSource(manifest, class_indexing={"cat": 5})
    assert read(source) == {"image": [list(b"2.jpg")], "label": [5]} and source.describe(0).endswith("/2.jpg")


def test_a_manifest_reads_the_same_from_windows_and_after_an_edit(manifest):
    before = read(ManifestSource(manifest))
    text = manifest.read_text().replace("\n", "\r\n\r\n").replace('"usage"', '"Usage"')
    manifest.write_text("\ufeff" + text)
    assert read(ManifestSource(manifest)) == before
    manifest.write_text("\ufeff" + text.replace("dog", "ant"))
    assert read(ManifestSource(manifest))["label"] == [0, [2, 1]]


def test_a_name_with_decomposed_accents_is_explained(manifest, tmp_path):
    write_tree(tmp_path, ["\xe9.jpg"])
    manifest.write_text(entry("1.jpg", "train", "cat") + entry("e\u0301.jpg", "train", "cat"))
    with pytest.raises(BadRows, match="accents"):
        read(ManifestSource(manifest))


def test_relative_sources_may_start_at_the_working_folder(manifest, tmp_path, monkeypatch):
    monkeypatch.chdir(write_tree(tmp_path / "work", ["here/4.jpg"]))
    manifest.write_text(entry("here/4.jpg", "train", "cat") + entry("gone.jpg", "train", "cat") + entry("x", "val"))
    with pytest.warns(UserWarning, match="never read: {'val': 1}"):
        source = ManifestSource(manifest)
    assert images(source, [0]) == [b"here/4.jpg"]
    with pytest.raises(BadRows, match="missing"):
        read(source)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (entry("1.jpg", "eval", "cat"), "by usage are {'eval': 1}"),
        (entry("1.jpg", "train", "cat") + entry("2.jpg", "train", "cat")[:-9], "line 2 .* not JSON"),
        ("[" + entry("1.jpg", "train", "cat").strip() + "]", "not an object"),
        ('{"usage": "train"}', '"source" must be .* missing'),
        (entry("1.jpg", "train"), "no annotation"),
        (entry("1.jpg", "train", None), '"name" must be'),
        (entry("1.jpg", "train", "cat", "Cat "), "differ only in case"),
        (entry("C:\\1.jpg", "train", "cat"), "are not there"),
    ],
)
def test_a_bad_manifest_is_refused_with_the_cause(manifest, content, message):
    manifest.write_text(content)
    with pytest.raises(ValueError, match=f"{manifest}.*{message}" if "line" not in message else message):
        ManifestSource(manifest)
