"""The order of a source that is read in blocks: what ranks fetch, hold and mix."""

import io
import math
import zlib

import numpy as np
import pytest

import gpuloader as ds
from gpuloader.core import machine
from gpuloader.order import permutation
from gpuloader.order.lanes import Blocks
from gpuloader.storage import blocks
from tests.records import labelled_members, tar_bytes
from tests.sources.file_server import serving

ROW_BYTES = 110_000
TAR = np.arange(3000) % 7 + 7  # rows in each block, here of 1 MB
PARQUET = np.full(1000, 100)


@pytest.fixture(autouse=True)
def _plenty_of_memory(monkeypatch):
    monkeypatch.setattr(machine, "memory_bytes", lambda: 1 << 40)


def planned(rows, window_mb=None):
    window_rows, open_blocks, cache = blocks.plan(int(rows.sum()), rows * ROW_BYTES, window_mb)
    return Blocks(np.r_[0, rows.cumsum()], window_rows, open_blocks), cache


def listed(order):
    return order[np.arange(len(order))]


def times_fetched(rows, order, ranks, window_mb=None):
    """Each rank reads its batches through a cache of its own."""
    fetched = []

    def fetch(keys):
        fetched.extend(keys)
        return [(key, rows[key] * ROW_BYTES) for key in keys]

    block_of = np.arange(len(rows)).repeat(rows)[order]
    for rank in range(ranks):
        cache, mine = planned(rows, window_mb)[1], block_of[rank::ranks]
        for start in range(0, len(mine), 64):
            cache.get(np.unique(mine[start : start + 64]).tolist(), fetch)
    return rows[fetched].sum() / rows.sum()


@pytest.mark.parametrize("seed", range(40))
def test_every_row_comes_once_at_any_sizes_and_any_position_can_be_read_alone(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(1, rng.choice([2, 5, 200]), rng.choice([1, 9, 33, 300, 900]))
    layout = Blocks(np.r_[0, rows.cumsum()], 50, int(rng.choice([0, 5, 130, 1000])))
    members = rng.permutation(rows.sum())[: rng.integers(1, rows.sum() + 1)] if seed % 2 else None
    order = layout.shuffled(seed, members=members)
    assert sorted(listed(order)) == sorted(range(rows.sum()) if members is None else members)
    positions = rng.integers(len(order), size=5)
    assert [order[np.array([at])][0] for at in positions] == listed(order)[positions].tolist()


@pytest.mark.parametrize("share", [1, 0.8, 0.1])
@pytest.mark.parametrize(("rows", "lanes"), [(TAR, 192), (PARQUET, 64)], ids=["tar", "parquet"])
def test_ranks_fetch_only_their_own_lanes(rows, lanes, share):
    members = None if share == 1 else np.random.default_rng(0).permutation(rows.sum())[: int(share * rows.sum())]
    order = listed(planned(rows)[0].shuffled(1, members=members))
    for ranks in (1, 2, 3, 4, 6, 8, 12, 16, 24, 64, 512):
        assert times_fetched(rows, order, ranks) <= 1.1 * ranks / math.gcd(ranks, lanes), ranks


def test_a_wider_window_serves_more_ranks():
    rows = np.full(8000, 9)
    assert times_fetched(rows, listed(planned(rows, 3200)[0].shuffled(1)), 512, 3200) < 1.2


@pytest.mark.parametrize(("rows", "ranks", "fewest"), [(TAR, 1, 55), (TAR, 8, 50), (TAR, 64, 15), (PARQUET, 8, 15)])
def test_each_ranks_batches_mix_a_file_that_is_sorted_by_class(rows, ranks, fewest):
    classes = listed(planned(rows)[0].shuffled(1)) * 1000 // rows.sum()
    batches = classes[: len(classes) // (64 * ranks) * 64 * ranks].reshape(-1, 64, ranks).swapaxes(1, 2).reshape(-1, 64)
    assert np.mean([len(set(batch)) for batch in batches.tolist()]) >= fewest


def test_a_ranks_blocks_come_from_every_part_of_the_file():
    classes = listed(planned(np.full(64, 100))[0].shuffled(1)) // 800
    assert all(sorted(classes[rank::8][:8]) == list(range(8)) for rank in range(8))


def test_each_epoch_gives_a_rank_other_blocks_and_a_block_another_order():
    orders = [listed(planned(PARQUET)[0].shuffled(key)) for key in (1, 2)]
    first, second = (set(order[::8] // 100) for order in orders)
    assert len(first & second) < len(first) / 3
    first, second = (order[order < 100].tolist() for order in orders)
    assert sorted(first) != first != second


def test_a_few_blocks_that_fit_in_memory_are_mixed_whole():
    order = listed(planned(np.full(20, 100))[0].shuffled(1))
    assert len(set(order[::4][:200] // 100)) == 20


@pytest.mark.parametrize(("window_mb", "window_rows", "checksum"), [(None, 4880, 2282885651), (100, 953, 157667471)])
def test_one_lane_is_the_order_that_states_of_version_1_were_saved_in(window_mb, window_rows, checksum):
    layout = planned(TAR, window_mb)[0]
    order = listed(layout.shuffled(5, one_lane=True))
    assert (layout.window_rows, zlib.crc32(order.tobytes())) == (window_rows, checksum)
    assert (
        listed(layout.shuffled(5, True, np.arange(0, len(order), 3)[::-1])).tolist() == order[order % 3 == 0].tolist()
    )


def test_windows_with_the_same_fingerprint_give_the_same_order():
    default, stated = planned(PARQUET)[0], planned(PARQUET, 512)[0]
    assert (default.window_rows, default.open_blocks) == (stated.window_rows, stated.open_blocks)


def test_permutations_of_many_sizes_equal_those_of_one():
    for size in (1, 9, 300, 70_000):
        found = permutation.each(np.arange(size), np.full(size, size), np.full(size, 7, np.uint64))
        np.testing.assert_array_equal(found, permutation.shuffled(size, 7))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("ranks", "free_mb", "held_mb"), [(8, 900, 300), (1, 3000, 1280), (1, 100_000, 1539)])
def test_blocks_take_this_ranks_share_of_memory_and_the_order_does_not_change(monkeypatch, ranks, free_mb, held_mb):
    roomy = planned(TAR)[0]
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    monkeypatch.setattr(machine, "memory_bytes", lambda: free_mb << 20)
    layout, cache = planned(TAR)
    cache.get(range(2000), lambda keys: [(key, 1 << 20) for key in keys])
    assert cache.held_bytes >> 20 == pytest.approx(held_mb, abs=1)
    np.testing.assert_array_equal(listed(layout.shuffled(1)), listed(roomy.shuffled(1)))


def test_a_window_that_does_not_fit_is_reported_once_with_one_that_does(monkeypatch):
    monkeypatch.setattr(machine, "memory_bytes", lambda: 400 << 20)
    cache = planned(TAR)[1]
    with pytest.warns(UserWarning, match="room for only 300 MB.*shuffle_window_mb=100") as caught:
        for start in (0, 1000):
            cache.get(range(start, start + 1000), lambda keys: [(key, 1 << 20) for key in keys])
    assert len(caught) == 1
    assert times_fetched(TAR, listed(planned(TAR, 100)[0].shuffled(1)), 1, 100) < 1.1


@pytest.fixture(params=["tar", "parquet"])
def remote(request):
    """A server with 1,024 labelled rows in 64 blocks, a function that opens them, and their payloads."""
    pytest.importorskip("fsspec"), pytest.importorskip("aiohttp")
    payloads = [np.random.default_rng(row).bytes(2000) for row in range(1024)]
    with serving() as server:
        if request.param == "tar":
            for shard, rows in enumerate(np.arange(1024).reshape(64, -1)):
                server.files[f"{shard}.tar"] = tar_bytes(labelled_members([payloads[row] for row in rows], rows))
            yield server, lambda: ds.WebDataset(f"{server.url}/{{0..63}}.tar", shuffle=True), payloads
        else:
            table, out = pytest.importorskip("pyarrow").table({"jpg": payloads, "cls": range(1024)}), io.BytesIO()
            pytest.importorskip("pyarrow.parquet").write_table(table, out, row_group_size=16, write_statistics=False)
            server.files["a.parquet"] = out.getvalue()
            yield server, lambda: ds.ParquetDataset(f"{server.url}/a.parquet", shuffle=True), payloads


@pytest.mark.parametrize("is_part", [False, True])
def test_the_ranks_of_a_remote_source_download_it_about_once_in_the_order_of_one_rank(remote, is_part):
    server, open_dataset, payloads = remote

    def rows_of(*share):
        dataset = open_dataset().split([896, 128])[0] if is_part else open_dataset()
        before = server.sent_bytes
        rows = [(int(label), data.tobytes()) for data, label in dataset.shard(*share)]
        return rows, server.sent_bytes - before

    whole, once = rows_of(1, 0)
    ranks = [rows_of(4, rank) for rank in range(4)]
    assert len(set(whole)) == (896 if is_part else 1024) and all(payloads[label] == data for label, data in whole)
    assert [rows for rows, _ in ranks] == [whole[rank::4] for rank in range(4)]
    assert sum(size for _, size in ranks) < 1.2 * once


def test_the_ranks_of_a_mix_still_download_a_remote_source_about_once(remote):
    server, open_dataset, payloads = remote

    def rows_of(*share):
        others = ds.GeneratorDataset([(np.zeros(1, np.uint8), -1)] * 100, ["jpg", "cls"])
        dataset = ds.mix([open_dataset(), others], [0.7, 0.3])
        before = server.sent_bytes
        return [int(label) for _, label in dataset.shard(*share)], server.sent_bytes - before

    whole, once = rows_of(1, 0)
    ranks = [rows_of(4, rank) for rank in range(4)]
    assert sorted(whole) == [-1] * 439 + list(range(1024))
    assert [rows for rows, _ in ranks] == [whole[rank::4] for rank in range(4)]
    assert sum(size for _, size in ranks) < 1.2 * once
