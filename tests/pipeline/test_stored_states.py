"""States that released versions saved. Each must keep resuming at the same rows, with the same draws."""

import itertools
import json

import numpy as np
import pytest

import gpuloader as ds
from gpuloader.cli import recipes
from gpuloader.gluon import data as gluon
from tests import records
from tests.pipeline.helpers import augmented, image_folder, numbers
from tests.pipeline.stored_chains import NEWER, STORED, checksums, in_gluon, loaders

LOADERS = loaders()
VERSION_1 = json.loads((STORED / "version1.json").read_text())


def folder(root):
    image_folder(root, 12, classes=12)
    return ds.ImageFolderDataset(root).shard().map(recipes.train_ops(), "image").batch(3).project("label")


def shards(root):
    records.write_tar(root / "0.tar", [(f"{n}.cls", b"%d" % n) for n in range(12)])
    return ds.WebDataset(root / "0.tar", shuffle=True).batch(3)


CHAINS = {
    "folder": folder,
    "shards": shards,
    "arrays": lambda root: augmented(20, shuffle=True).split([16, 4])[0].shard(2, 1).batch(3),
    "stream": lambda root: numbers(20, "stream").shuffle(4).filter(lambda x: x % 3).batch(3),
}


def is_newer(name):
    return name in NEWER or name.startswith("newer")


def rest(loader):
    return [[array.asnumpy().ravel().tolist() for array in batch] for batch in loader]


@pytest.mark.parametrize("name", CHAINS)
def test_a_stored_state_resumes_as_it_did(name, tmp_path):
    stored = VERSION_1[name]
    loader = ds.Loader(CHAINS[name](tmp_path))
    loader.load_state_dict(stored["state"])
    assert rest(loader) == stored["rest"] != []


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gluon rollover", lambda: {"batch_size": 3, "shuffle": True, "last_batch": "rollover"}),
        ("gluon random sampler", lambda: {"batch_size": 3, "sampler": gluon.RandomSampler(20)}),
        ("gluon random batches", lambda: {"batch_sampler": gluon.BatchSampler(gluon.RandomSampler(20), 3)}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_gluons_random_sampler_resumes_as_it_did_but_says_that_this_is_unchecked(name, options):
    def started_with(state):
        ds.config.set_seed(0)  # as in a new process
        loader = in_gluon(gluon.ArrayDataset(np.arange(20)), **options())
        loader.load_state_dict(state)
        return loader

    stored = VERSION_1[name]
    loader = started_with(stored["state"])
    with pytest.warns(UserWarning, match="does not hold the order"):
        assert rest(itertools.islice(loader, 2)) == stored["rest"][:2]
    loader = started_with(loader.state_dict())
    assert rest(loader) == stored["rest"][2:] != []
    assert rest(loader) != []  # the next epoch has nothing to warn of


def test_a_zip_that_version_1_mispaired_goes_on_with_the_first_datasets_rows():
    stored = VERSION_1["mispaired"]
    loader = ds.Loader(numbers(20, shuffle=False).shuffle(8).zip(numbers(20, name="y", shuffle=True)).batch(3))
    loader.load_state_dict(stored["state"])
    assert rest(loader) == [[first, first] for first, _ in stored["rest"]] != stored["rest"]


@pytest.mark.parametrize(
    ("version", "name"),
    [(version, name) for name in LOADERS for version in (1, 2) if version > 1 or not is_newer(name)],
)
@pytest.mark.filterwarnings("ignore:.*does not hold the order of the sampler Backwards")
def test_every_kind_of_source_step_and_op_resumes_as_it_did(version, name, tmp_path):
    stored = json.loads((STORED / f"version{version}_kinds.json").read_text())[name]
    loader = LOADERS[name](tmp_path)
    loader.load_state_dict(stored["state"])
    assert checksums(loader) == stored["rest"] != []
