"""Ops against what MindSpore itself gave. Every case whose op exists is run."""

import json
from pathlib import Path

import numpy as np
import pytest

from gpuloader import transforms, vision
from tests.ops.harness import assert_same, run_columns

FOLDER = Path(__file__).parents[1] / "fixtures" / "mindspore_ops"
RECORDED = json.loads((FOLDER / "cases.json").read_text())
ARRAYS = dict(np.load(FOLDER / "arrays.npz"))
ENUMS = {"interpolation": vision.Inter, "padding_mode": vision.Border, "slice_mode": vision.SliceMode}
ERRORS = {"RuntimeError": RuntimeError, "ValueError": ValueError}


def op_class(case):
    module, name = case["op"].split(".")
    return getattr({"vision": vision, "transforms": transforms}[module], name, None)


def build(case):
    options = {name: ENUMS[name][value] if name in ENUMS else value for name, value in case["kwargs"].items()}
    if case["op"] == "vision.Decode":
        options["apply_exif_orientation"] = False
    return op_class(case)(**options)


def check(case, actual):
    expected = [ARRAYS[key] for key in case["outputs"]]
    if case["kwargs"].get("smoothing_rate") and expected[0].ndim == 2:
        # MindSpore marks only the last of several smoothed labels, so each row is compared with a turn of that one.
        labels, last = ARRAYS[case["input"]].ravel(), expected[0][-1]
        assert (expected[0][:-1] == last.min()).all()
        expected = [np.stack([np.roll(last, label - labels[-1]) for label in labels])]
    interpolated = "Resize" in case["op"] and case["kwargs"].get("interpolation") != "NEAREST"
    if case["op"] == "vision.Rescale":
        assert_same(actual, expected, 1e-6 * np.abs(expected[0]).max(), case["id"])
    elif interpolated or case["op"] == "vision.RandomColorAdjust":
        assert_same(actual, expected, 1 if expected[0].dtype == np.uint8 else 3e-4, case["id"])
    else:
        assert_same(actual, expected, note=case["id"])


def cases_of(name):
    return [case for case in RECORDED["cases"] if case["op"] == name]


NAMES = sorted({case["op"] for case in RECORDED["cases"] if op_class(case)})


def test_no_op_is_missing():
    assert {case["op"] for case in RECORDED["cases"]} == set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_a_chunk_matches(backend, name):
    for case in cases_of(name):
        columns = run_columns([build(case)], [[ARRAYS[case["input"]]] * 2], outputs=len(case["outputs"]))
        for row in range(2):
            check(case, [column[row] for column in columns])


@pytest.mark.parametrize("name", NAMES)
def test_a_direct_call_matches(name):
    for case in cases_of(name):
        result = build(case)(ARRAYS[case["input"]])
        assert isinstance(result, list) == (len(case["outputs"]) > 1)
        check(case, result if isinstance(result, list) else [result])


@pytest.mark.parametrize("case", RECORDED["refused"], ids=lambda case: case["id"])
def test_what_mindspore_refuses_is_refused(backend, case):
    with pytest.raises(ERRORS[case["raises"]]):
        run_columns([build(case)], [[ARRAYS[case["input"]]]])
