"""What a map's functions are given, and what passes between them."""

import json
import random
import re
import traceback

import numpy as np
import pytest

import gpuloader as ds
from gpuloader import transforms, vision
from tests.pipeline.helpers import column, numbers

WORKERS = [{}, {"num_parallel_workers": 2, "python_multiprocessing": False}, {"num_parallel_workers": 2}]


@pytest.mark.parametrize("workers", WORKERS)
def test_python_values_pass_unchanged(workers):
    values = ["a cat", ["a", "cat"], {"text": "a", "count": 2}, [[1], [2, 3]], None, (1, "cat", None), {3}]
    data = numbers(len(values)).map([lambda x: values[x], lambda *items: repr(items)], **workers)
    assert column(data) == [repr(value if isinstance(value, tuple) else (value,)) for value in values]


def test_python_values_pass_unchanged_inside_a_choice():
    assert column(numbers(2).map(transforms.RandomApply([lambda x: [[1], [2, int(x)]], repr], 1))) == [
        "[[1], [2, 0]]",
        "[[1], [2, 1]]",
    ]


def test_a_function_may_change_what_the_one_before_keeps():
    kept = {"array": np.zeros(1), "list": [0]}

    def change(row):
        row["array"] += 1
        row["list"].append(1)
        return row["array"] + len(row["list"])

    assert column(numbers(3).map([lambda x: kept, change])) == [[3]] * 3


@pytest.mark.parametrize("workers", WORKERS)
def test_neighbours_draw_as_they_do_in_maps_of_their_own(workers):
    grid, crop = np.arange(256, dtype=np.uint8).reshape(16, 16), vision.RandomCrop(1)

    def draw(so_far):
        seeded = [np.random.random(), random.random()] if workers == WORKERS[2] else []
        return np.append(so_far, [crop(grid).item(), crop(grid).item(), *seeded])

    together = column(numbers(20).map([draw, draw], **workers))
    assert together == column(numbers(20).map(draw, **workers).map(draw, **workers))
    assert len(np.unique(together)) > 60


@pytest.mark.parametrize("workers", WORKERS)
def test_an_error_names_the_function_that_raised_it(workers):
    def first(x):
        return 1 // (int(x) - 1), int(x)

    def second(_, x):
        if x == 2:
            raise ds.DataError("no good")
        return next(iter([])) if x == 3 else x

    def third(x):
        return None if x == 4 else x

    rows = iter(numbers(6).map([first, second, third], **workers))
    next(rows)
    for words in ("Raised by first on .*row 1", "row 2.*: in second: no good", "by second on", "in third: it returned"):
        with pytest.raises(Exception) as caught:
            next(rows)
        assert re.search(words, "".join(traceback.format_exception_only(caught.value)))
    assert column(rows) == [5]


@pytest.mark.parametrize("workers", WORKERS[::2])
def test_a_string_is_a_string(tmp_path, workers):
    (tmp_path / "é.json").write_text('"a cat"')

    def read(name):
        with open(name) as file:
            return json.load(file) + name.split(".")[-1] + {"é": "!"}[name[-6]] + re.sub(".*/", "", name)

    names = ds.NumpySlicesDataset([str(tmp_path / "é.json"), "other"], ["name"])
    assert column(names.filter(lambda name: name.endswith("json"), **workers).map(read, **workers)) == [
        "a catjson!é.json"
    ]


@pytest.mark.parametrize("source", [lambda rows: ds.GeneratorDataset(rows, ["x"]), ds.NumpySlicesDataset])
def test_a_string_still_answers_as_an_array(source):
    def uses(x):
        plain = x.item(), str(x), x.tolist(), x[()], x.shape, x.ndim, x.dtype.kind, int(x), x.astype(int), ~(x == "12")
        return str([*plain, x[None], x.reshape(1), np.asarray(x), np.char.zfill(x, 3), (x != "3").all(), f"{x}"])

    assert column(source(["12", "3"]).map(uses)) == [uses(np.array("12")), uses(np.array("3"))]


def test_strings_inside_a_dict_are_strings_and_come_back_whole():
    data = ds.GeneratorDataset([({"text": "a b\0"},)], ["x"])
    assert column(data.map(lambda row: len(row["text"].split()[1]))) == [2]
    assert column(data.map(lambda row: row["text"])) == ["a b\0"]
