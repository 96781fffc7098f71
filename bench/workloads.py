"""What is measured and who takes part, as plain data. Peers' processes import this, so it must not import gpuloader."""

from dataclasses import dataclass

MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
SIDE, VAL_SIDE, CIFAR_PADDING = 224, 256, 4
DEIT_CLASSES, DEIT_ERASING, DEIT_MIXUP = 1000, 0.25, 0.8
FORMATS = ("tar", "rec", "tfrecord", "parquet")
CODECS = ("png", "progressive", "webp")  # the photos, saved again in these
COCO_CLASSES, SCENE_SIDES = 80, {"yolo": 640, "ssd": 300, "masks": 512}
OURS = "gpuloader"


class CannotRun(Exception):
    """A contestant has no way to do this job."""


@dataclass(frozen=True)
class Workload:
    summary: str
    recipe: str  # the work on each sample, which several workloads share
    data: str  # as bench.data names it
    batch_sizes: tuple[int, int]  # on the CPU and on a GPU
    variants: tuple[str, ...] = ()


WORKLOADS = {
    "train": Workload(
        "decode, random resized crop 224, flip, normalise, CHW",
        "train",
        "folder",
        (64, 256),
        ("torch", "gluon", *FORMATS),
    ),
    "val": Workload("decode, resize 256, centre crop 224, normalise, CHW", "val", "folder", (64, 256)),
    "cifar": Workload("pad 4, random crop, flip, normalise, CHW", "cifar", "cifar", (256, 256), ("torch", "gluon")),
    "mnist": Workload("shuffle, rescale", "mnist", "mnist", (32, 32), ("gluon",)),
    "patches": Workload("224x224x3 arrays, rescale, 2x2 patches", "patches", "arrays", (64, 64)),
    "python": Workload("a user's __getitem__ giving 32 floats and a label", "python", "vectors", (64, 64)),
    "decode": Workload("read and decode whole JPEGs", "decode", "folder", (64, 256)),
    "antialiased": Workload("train, with an antialiased resize", "antialiased", "folder", (64, 256)),
    "cached": Workload("train from the second epoch, decoded images cached; DALI uncached", "train", "once", (64, 256)),
    "deit": Workload("bicubic train, RandAugment, erasing, MixUp or CutMix", "deit", "folder", (64, 256)),
    "large": Workload("train on 12-megapixel photos", "train", "large", (4, 32)),
    "faces": Workload("112x112 JPEGs from a .rec: decode, flip, normalise, CHW", "faces", "faces", (128, 512)),
    "png": Workload("train on PNG photos", "train", "png", (64, 256)),
    "progressive": Workload("train on progressive JPEGs", "train", "progressive", (64, 256)),
    "webp": Workload("train on lossy WebP", "train", "webp", (64, 256)),
    "png32": Workload("32x32 PNG files: decode, then as cifar", "png32", "png32", (256, 256)),
    "yolo": Workload("mosaic, affine, HSV, flip: 640, uint8 CHW, with boxes", "yolo", "scenes", (16, 64)),
    "ssd": Workload("IoU crop, resize 300, colour, flip, normalise, with boxes", "ssd", "scenes", (16, 64)),
    "masks": Workload("JPEG and PNG mask: random resized crop 512, flip, normalise", "masks", "scenes", (16, 64)),
    "step": Workload("train, feeding a network's forward and backward pass", "train", "folder", (64, 256)),
}

PROBES = {
    "startup": "import, and the first train batch with warm compile caches",
    "host": "the host's side of the CUDA path at batch 256, with the device's work and CuPy's calls left out",
    "reading": "a folder's bytes at batch 256, on a background thread",
    "million": "a huge folder to the first train batch, with a saved index",
    "resume": "restoring a state deep into a long shuffled epoch",
    "kernel": "the fused kernel against a device-to-device copy",
    "door": "unchanged PyTorch programs under torch's DataLoader and under gpuloader.torch.DataLoader",
    "sweep": "samples/s by interface and batch size, and single calls",
}


@dataclass(frozen=True)
class Contestant:
    name: str
    runner: str  # a module of bench.runners
    tolerance: float  # the mean error that an image may have, in levels of 255
    variant: str = ""
    note: str = ""

    @property
    def is_ours(self) -> bool:
        return self.runner == "ours"


# Rounding a resized pixel costs 0.25 on average, and rounding after each axis a little more.
# nvJPEG has its own transform and chroma upsampling.
_EXACT_DECODER, _PEER_ON_CPU, _NVJPEG = 0.5, 1.0, 4.0
_GPU_DECODER_NOTE = "is given the files' bytes in memory; torchvision crops and resizes each image"
PEERS = ("dali", "torch", "mindspore", "opencv", "ultralytics", "albumentations", "nvimagecodec", "torchvision-cuda")
_SCENE_PEERS = {"yolo": "ultralytics", "ssd": "dali", "masks": "albumentations"}


def contestants(workload: str, peers: list[str], device: str, variants: bool) -> list[Contestant]:
    """gpuloader first, then its variants, then the peers."""
    on_gpu, recipe = device == "cuda", WORKLOADS[workload].recipe
    chosen = [Contestant(OURS, "ours", _EXACT_DECODER)]
    for variant in WORKLOADS[workload].variants if variants else ():
        chosen.append(Contestant(f"{OURS} ({variant})", "ours", _EXACT_DECODER, variant))
    decoder = _NVJPEG if on_gpu else _PEER_ON_CPU

    if peer := _SCENE_PEERS.get(workload):
        return chosen + [Contestant(peer, peer, decoder)] * (peer in peers)
    if "dali" in peers:
        note = "has no CutMix, so always uses MixUp" if recipe == "deit" else ""
        chosen.append(Contestant("dali", "dali", decoder, "" if on_gpu else "region", note))
        # Region decoding on a GPU is reported to crash the process, so it gets one of its own.
        if on_gpu and recipe in ("train", "antialiased", "deit"):
            chosen.append(Contestant("dali (region)", "dali", decoder, "region", note))
    other_codec = workload in (*CODECS, "png32")
    if "opencv" in peers and (other_codec or workload in ("train", "decode")):
        chosen.append(Contestant("opencv", "opencv", _PEER_ON_CPU, note="leaves its batches on the host" * on_gpu))
    if other_codec or workload == "cached":
        return chosen
    if "torch" in peers:
        chosen.append(Contestant("torch", "dataloader", _PEER_ON_CPU))
    if "mindspore" in peers:
        notes = ["does not antialias"] * (recipe == "deit") + ["leaves its batches on the host"] * on_gpu
        chosen.append(Contestant("mindspore", "mindspore", _PEER_ON_CPU, note="; ".join(notes)))
    if WORKLOADS[workload].data in ("folder", "large") and recipe != "deit":
        note = _GPU_DECODER_NOTE.partition(";")[0] if recipe == "decode" else _GPU_DECODER_NOTE
        names = [name for name in ("nvimagecodec", "torchvision-cuda") if name in peers]
        chosen += [Contestant(name, "decoders", decoder, name, note) for name in names]
    return chosen


@dataclass(frozen=True)
class Job:
    """All that a runner needs to build one pipeline."""

    workload: str
    variant: str
    path: str
    batch_size: int
    device: str
    threads: int
    repeats: int = 1  # passes over the data that make an epoch, where it holds each image once

    @property
    def recipe(self) -> str:
        return WORKLOADS[self.workload].recipe
