"""Trains MindSpore's `Model` on the CSV reviews example, and prints what came of it as JSON.

It runs in MindSpore's environment: `python -m tests.training.mindspore_job FOLDER`.
"""

import json
import runpy
import sys
import zlib
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import nn

import gpuloader as ds

example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "csv_reviews.py"))
WORDS = 256


def counted(tokens):
    return np.bincount([zlib.crc32(token.encode()) % WORDS for token in tokens], minlength=WORDS).astype(np.float32)


def datasets(path):
    reviews = ds.GeneratorDataset(example["Reviews"](path), ["tokens", "label"], shuffle=True)
    reviews = reviews.map(counted, "tokens").map(ds.transforms.TypeCast(ms.float32), "label")
    return [part.batch(25) for part in reviews.split([0.7, 0.3])]


def parts():
    net = nn.Dense(WORDS, 2, "zeros", "zeros")
    return net, nn.SoftmaxCrossEntropyWithLogits(reduction="mean"), nn.SGD(net.trainable_params(), 0.3)


class Batches(ms.Callback):
    def __init__(self):
        super().__init__()
        self.seen = []

    def on_train_step_end(self, context):
        self.seen.append([tensor.asnumpy().copy() for tensor in context.original_args().train_dataset_element])


def with_model(path, method, sink):
    (train, val), batches = datasets(path), Batches()
    model = ms.Model(*parts(), metrics={"accuracy"})
    model.train(3, train, batches, sink) if method == "train" else model.fit(3, train, val, 1, batches, sink, sink)
    wanted = [batch for loader in [ds.Loader(datasets(path)[0])] for _ in range(3) for batch in loader]
    pairs = [pair for both in zip(batches.seen, wanted, strict=True) for pair in zip(*both, strict=True)]
    return {
        "steps": len(batches.seen),
        "same batches": all(np.array_equal(*pair) for pair in pairs),
        "accuracy": float(model.eval(val, dataset_sink_mode=sink)["accuracy"]),
    }


def with_own_loop(path):
    (train, val), (net, loss, optimizer) = datasets(path), parts()
    gradients = ms.grad(lambda words, labels: loss(net(words), labels), None, optimizer.parameters)
    ds.config.set_mindspore_tensors(True)
    for _ in range(3):
        for words, labels in train:
            optimizer(gradients(words, labels))
    hits = [net(row["tokens"]).argmax(1) == row["label"].argmax(1) for row in val.create_dict_iterator(1)]
    ds.config.set_mindspore_tensors(False)
    return float(np.mean([each.asnumpy() for each in hits]))


def refusal(path):
    try:
        ms.DatasetHelper(datasets(path)[0], dataset_sink_mode=True)
    except ValueError as error:
        return str(error)


if __name__ == "__main__":
    ds.config.set_device("cpu")
    ms.set_device("CPU")
    path = example["write_sample"](Path(sys.argv[1]))
    found = {
        "models": [with_model(path, method, sink) for method in ("train", "fit") for sink in (False, True)],
        "own loop": with_own_loop(path),
        "queue": refusal(path),
        "plain": type(next(datasets(path)[0].create_tuple_iterator())[0]).__name__,
    }
    print(json.dumps(found))
