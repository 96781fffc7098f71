import os
import resource
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuloader as ds
from gpuloader.core.errors import BadRows, DataError
from gpuloader.core.settings import settings
from gpuloader.sources import listing
from gpuloader.sources.folder import FolderSource
from tests.sources.annotated import write_pairs, write_yolo
from tests.sources.reading import images, read, staging, write_tree

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def root(tmp_path):
    return write_tree(tmp_path / "data", ["cat/1.jpg", "cat/2.jpg", "dog/deep/3.jpg"])


@pytest.fixture
def walks(monkeypatch):
    """Gains an entry each time a folder is listed anew."""
    seen, run = [], listing._Walk.run
    monkeypatch.setattr(listing._Walk, "run", lambda walk: seen.append(walk.root) or run(walk))
    return seen


def test_classes_and_files_follow_byte_order_and_an_empty_folder_takes_a_label(tmp_path):
    write_tree(tmp_path, ["car/d2.jpg", "car/d10.JPEG", "Zebra/a.Png", "猫/一.webp", "car/a/0.jpg", "car-b/0.jpg"])
    (tmp_path / "bus").mkdir()
    source = FolderSource(tmp_path)

    names = ["Zebra/a.Png", "car/d10.JPEG", "car/d2.jpg", "car/a/0.jpg", "car-b/0.jpg", "猫/一.webp"]
    assert source.class_indexing == {"Zebra": 0, "bus": 1, "car": 2, "car-b": 3, "猫": 4}
    assert images(source) == [name.encode() for name in names]
    assert source.paths() == [str(tmp_path / name) for name in names]
    assert read(source, [5, 0, 5])["label"] == [4, 0, 4]
    assert source.read_column("label").host.tolist() == [0, 2, 2, 2, 3, 4]
    assert source.labels.dtype == np.int32


def test_real_files_arrive_whole_in_one_staging_buffer_from_many_threads(shared):
    source = FolderSource(shared / "imagenet_sample")
    expected = [path.read_bytes() for path in sorted((shared / "imagenet_sample").glob("*/*"))]
    settings.threads = 4

    def check(seed):
        order, buffers = np.random.default_rng(seed).permutation(120), []
        column = source.read(order, lambda size: buffers.append(staging(size)) or buffers[-1])["image"]
        assert [buffer.tobytes() for buffer in buffers] == [b"".join(expected[row] for row in order)]
        assert [row.tobytes() for row in column.rows()] == [expected[row] for row in order]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(8)))


def test_hidden_files_are_neither_samples_nor_classes_nor_reported(root):
    write_tree(root, [".DS_Store", "cat/._1.jpg", "cat/.ipynb_checkpoints/1.jpg", "__MACOSX/cat/1.jpg", ".git/1.jpg"])
    source = FolderSource(root)
    assert (len(source), source.class_indexing) == (3, {"cat": 0, "dog": 1})


def test_other_files_are_reported_in_one_warning_also_from_a_saved_listing(root):
    write_tree(root, ["cat/notes.txt", "dog/Thumbs.db", "loose.jpg"])
    os.mkfifo(root / "cat/pipe.jpg")
    for _ in range(2):
        with pytest.warns(UserWarning, match="1 outside the class folders; 3 without.*notes.txt") as caught:
            assert len(FolderSource(root)) == 3
        assert len(caught) == 1


@pytest.mark.parametrize("extensions", [[".NPY"], ["npy"], "*.npy"])
def test_extensions_match_in_any_case_with_or_without_the_dot(tmp_path, extensions):
    write_tree(tmp_path, ["a/1.npy", "a/2.Npy", "a/3.jpg", "a/4npy"])
    with pytest.warns(UserWarning, match="2 without"):
        assert images(FolderSource(tmp_path, extensions)) == [b"a/1.npy", b"a/2.Npy"]


def test_links_are_followed_but_not_round_loops(root, tmp_path):
    write_tree(tmp_path, ["elsewhere/4.jpg", "5.jpg"])
    (root / "emu").symlink_to(tmp_path / "elsewhere")
    (root / "cat/5.jpg").symlink_to(tmp_path / "5.jpg")
    for name, target in [("dog/deep/back", root / "dog"), ("cat/root", root), ("cat/above", tmp_path)]:
        (root / name).symlink_to(target)
    with pytest.warns(UserWarning, match="3 linking"):
        source = FolderSource(root)
    assert images(source) == [b"cat/1.jpg", b"cat/2.jpg", b"5.jpg", b"dog/deep/3.jpg", b"elsewhere/4.jpg"]


@pytest.mark.parametrize("link", ["ant", "001.Black_Tern", "cat/more"])
def test_a_link_to_a_missing_folder_is_refused_until_that_comes_back(root, tmp_path, link):
    (root / link).symlink_to(tmp_path / "mount")
    for _ in range(2):  # the second from the saved index
        with pytest.raises(DataError, match=f"links {link} cannot be followed"):
            FolderSource(root)
    with warnings.catch_warnings(action="ignore"):
        assert images(FolderSource(root, class_indexing={"dog": 0})) == [b"dog/deep/3.jpg"]
    write_tree(tmp_path, ["mount/4.jpg"])
    assert len(FolderSource(root)) == 4


def test_every_source_that_takes_a_whole_folder_misses_a_linked_one(tmp_path):
    write_pairs(tmp_path / "pairs", 2)
    settings = write_yolo(tmp_path / "yolo", ["0 0.5 0.5 1 1"])
    for folder in ("pairs/images", "pairs/masks", "yolo/images/train"):
        (tmp_path / folder / "more").symlink_to(tmp_path / "mount")
    for make in (
        lambda: ds.ImageListDataset(tmp_path / "pairs/images"),
        lambda: ds.SegmentationDataset(tmp_path / "pairs/images", tmp_path / "pairs/masks"),
        lambda: ds.YoloDataset(settings),
    ):
        with pytest.raises(DataError, match="links more cannot be followed"):
            make()


def test_a_link_to_a_missing_side_file_is_left_out(root, tmp_path):
    (root / "notes.txt").symlink_to(tmp_path / "gone.txt")
    with pytest.warns(UserWarning, match="notes.txt"):
        assert len(FolderSource(root)) == 3


def test_undecodable_names_are_read_and_can_be_printed(tmp_path):
    source = FolderSource(write_tree(tmp_path, ["caf\udce9/\udcff.jpg"]))
    assert images(source) == [b"caf\xe9/\xff.jpg"]
    assert source.describe(0).endswith(r"caf\xe9/\xff.jpg")


def test_class_indexing_relabels_and_drops_other_folders(root):
    assert read(FolderSource(root, class_indexing={"dog": 7}))["label"] == [7]
    with pytest.warns(UserWarning, match="lacks: Cat"):
        assert read(FolderSource(root, class_indexing={"Cat": 1, "dog": 0}))["label"] == [0]


def test_home_and_relative_paths_outlive_a_change_of_folder(root, monkeypatch):
    monkeypatch.setenv("HOME", str(root.parent))
    monkeypatch.chdir(root.parent)
    sources = [FolderSource("~/data"), FolderSource("data/cat/..")]
    monkeypatch.chdir("/")
    assert [images(source, [0]) for source in sources] == [[b"cat/1.jpg"]] * 2


def test_decrypt_gets_the_path_and_gives_the_bytes(root):
    source = FolderSource(root, decrypt=lambda path: os.path.basename(path).encode())
    assert source.runs_user_code and images(source, [2, 0]) == [b"3.jpg", b"1.jpg"]
    with pytest.raises(TypeError, match="gave str for .*1.jpg"):
        read(FolderSource(root, decrypt=str))


@pytest.mark.parametrize(
    ("names", "arguments", "message"),
    [
        ([], {}, "holds nothing"),
        (["1.jpg"], {}, "holds 1.jpg.*ImageListDataset"),
        (["cat/all.zip"], {}, "all.zip.*by its own path"),
        (["train/cat/1.jpg", "val/cat/1.jpg"], {}, "found the splits train, val.*Pass one"),
        (["cat/1.jpg"], {"class_indexing": {"Cat": 0}}, "holds cat/.*class_indexing"),
    ],
)
def test_a_misarranged_folder_says_what_it_holds(tmp_path, names, arguments, message):
    with pytest.raises(ValueError, match=message):
        FolderSource(write_tree(tmp_path, names), **arguments)


def test_bad_arguments_are_named(root):
    with pytest.raises(ValueError, match="cot does not exist.*holds cat/, dog/"):
        FolderSource(root / "cot")
    with pytest.raises(ValueError, match="1.jpg is .*no zip or tar"):
        FolderSource(root / "cat/1.jpg")
    for name, value in [("extensions", 3), ("class_indexing", ["cat"]), ("class_indexing", {"a": ""}), ("decrypt", 1)]:
        with pytest.raises(TypeError, match=name):
            FolderSource(root, **{name: value})


@pytest.mark.parametrize("content", [b"x", b"same size", b"one longer", b"long" * 100_000], ids=len)
def test_an_overwritten_file_is_read_as_it_is_now(root, walks, content):
    before = FolderSource(root)
    (root / "cat/2.jpg").write_bytes(content)
    for source in (before, FolderSource(root)):
        assert images(source, [1, 2, 1, 0]) == [content, b"dog/deep/3.jpg", content, b"cat/1.jpg"]
    assert len(walks) == 1


def test_every_damaged_file_of_a_chunk_is_reported_and_can_recover(tmp_path):
    source = FolderSource(write_tree(tmp_path, [f"a/{row}.jpg" for row in range(7)]))
    for row in (1, 3, 4):
        (tmp_path / f"a/{row}.jpg").unlink()
    (tmp_path / "a/2.jpg").write_bytes(b"")
    (tmp_path / "a/3.jpg").mkdir()
    os.mkfifo(tmp_path / "a/4.jpg")
    (tmp_path / "a/5.jpg").write_bytes(bytes(10_001))
    settings.max_record_bytes = 10_000
    expected = {1: "missing", 2: "empty", 3: "not a regular", 4: "not a regular", 5: "10,001 bytes, over the limit"}
    for _ in range(2):
        with pytest.raises(BadRows) as caught:
            read(source)
        assert caught.value.damaged and caught.value.reasons.keys() == expected.keys()
        assert all(words in caught.value.reasons[row] for row, words in expected.items())
    write_tree(tmp_path, ["a/1.jpg"])
    assert images(source, [0, 1, 6]) == [b"a/0.jpg", b"a/1.jpg", b"a/6.jpg"]


def test_a_file_over_the_limit_gets_no_memory(root):
    os.truncate(root / "cat/1.jpg", 1 << 36)
    asked = []
    with pytest.raises(BadRows, match="set_max_record_bytes"):
        FolderSource(root).read(np.arange(2), lambda size: asked.append(size) or staging(size))
    assert asked == [len("cat/2.jpg")]


def test_running_out_of_descriptors_is_not_blamed_on_the_sample(root):
    source = FolderSource(root)
    read(source)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        with pytest.raises(OSError, match="Too many open files"):
            read(source)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_saved_listing_is_used_until_any_folder_changes(root, walks):
    assert images(FolderSource(root)) == images(FolderSource(root))
    assert len(walks) == 1
    for count, name in enumerate(["dog/deep/4.jpg", "cat/new/5.jpg", "emu/6.jpg"], 4):
        times = {path: path.stat() for path in [root, *root.rglob("*")]}
        write_tree(root, [name])
        for path, state in times.items():  # as rsync does
            os.utime(path, ns=(state.st_atime_ns, state.st_mtime_ns))
        assert len(FolderSource(root)) == count
    shutil.rmtree(root / "cat")
    assert FolderSource(root).class_indexing == {"dog": 0, "emu": 1}


def test_a_file_added_right_after_a_listing_is_not_missed(root):
    for count in range(4, 24):
        write_tree(root, [f"cat/new{count}.jpg"])
        assert len(FolderSource(root)) == count


def test_nothing_is_written_beside_the_data(root):
    before = {path: path.stat().st_ctime_ns for path in root.parent.rglob("*")}
    read(FolderSource(root))
    assert {path: path.stat().st_ctime_ns for path in root.parent.rglob("*")} == before


def test_a_mounted_bucket_is_listed_every_time(root, walks, monkeypatch):
    monkeypatch.setattr(listing, "_keeps_folder_times", lambda folder: False)
    FolderSource(root), FolderSource(root)
    assert len(walks) == 2


def test_the_listing_takes_under_100_bytes_a_file(tmp_path, monkeypatch):
    monkeypatch.setenv("GPULOADER_CACHE_DIR", str(tmp_path / "cache"))
    names = [f"n0144076{row % 4}/n01440764_{row:05}.JPEG" for row in range(400)]
    FolderSource(write_tree(tmp_path / "data", names))
    [saved] = (tmp_path / "cache").rglob("*.index")
    assert saved.stat().st_size < 100 * len(names)


def test_the_fingerprint_follows_the_rows_and_not_the_place(root, tmp_path):
    original = FolderSource(root).fingerprint()
    moved = shutil.copytree(root, tmp_path / "moved")
    assert FolderSource(moved).fingerprint() == original
    assert FolderSource(moved, class_indexing={"cat": 1, "dog": 0}).fingerprint() != original
    (moved / "cat/1.jpg").rename(moved / "cat/0.jpg")
    assert FolderSource(moved).fingerprint() != original
