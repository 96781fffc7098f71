"""Maps that both MindSpore and gpuloader can run. Run as a script where MindSpore is installed, it records its rows."""

import io
import json
from pathlib import Path

import numpy as np
from PIL import Image

FOLDER = Path(__file__).parents[1] / "fixtures" / "mindspore_chains"
CORNERS, MOVED = [[0, 0], [25, 0], [25, 18], [0, 18]], [[3, 2], [23, 1], [24, 17], [1, 14]]


def inputs():
    ys, xs = np.mgrid[:19, :26]
    waves = np.dstack([np.sin(xs / 3 + ys / 5), np.cos(xs / 4 - ys / 2), np.sin(xs * ys / 60)])
    rgb = np.uint8(waves * 90 + 110 + np.random.RandomState(0).randint(0, 24, waves.shape))
    Image.fromarray(rgb).save(file := io.BytesIO(), "PNG")
    return {
        "rgb": rgb,
        "tall": np.ascontiguousarray(rgb.transpose(1, 0, 2)),
        "grey": rgb[..., 0].copy(),
        "grey1": rgb[..., :1].copy(),
        "rgba": np.dstack([rgb, rgb[::-1, :, 0]]),
        "float": np.float32(rgb / 255),
        "png": np.frombuffer(file.getvalue(), np.uint8),
        "table": np.int32([[3, 1, 4], [1, 5, 9]]),
        "ids": np.int32([3, 0, 4]),
        "words": np.array(["a", "cat"]),
    }


def kind(*values):
    return np.array(" ".join(getattr(value, "mode", "array") for value in values))


def stacked(*images):
    return np.stack([np.asarray(image) for image in images])


def chains(v, t):
    """By name: the input, the operations, the number of outputs, and the most levels by which results may differ."""
    Inter, pil, found = v.Inter, v.ToPIL(), {}

    def add(given, *operations, levels=0, outputs=1):
        names = "+".join(getattr(each, "__name__", type(each).__name__) for each in operations)
        number = sum(name.startswith(f"{names} on {given} ") for name in found)
        found[f"{names} on {given} {number}"] = given, list(operations), outputs, levels

    for op in (v.AdjustBrightness, v.AdjustContrast, v.AdjustSaturation, v.AdjustSharpness):
        add("rgb", op(0.4), levels=1)
        add("rgb", op(1.7), levels=1)
    for op in (v.AdjustBrightness, v.AdjustContrast, v.AdjustSaturation):
        add("float", op(1.7), levels=1e-4)
    add("rgb", v.AdjustHue(0.3), levels=1)
    add("rgb", v.AdjustHue(-0.2), levels=1)
    add("rgb", v.AdjustGamma(2.2, 1.2), levels=1)
    add("grey", v.AdjustGamma(0.5), levels=1)
    add("rgb", v.RandomColor((1.5, 1.5)), levels=1)
    add("rgb", v.RandomAdjustSharpness(1.8, 1.0), levels=1)
    add("rgb", v.RandomAutoContrast(3.0, [40], 1.0), levels=1)
    for op in (v.Posterize(3), v.Posterize(0), v.Solarize(100), v.Solarize((60.5, 140.5)), v.RandomInvert(1.0)):
        add("rgb", op)
    for op in (v.RandomEqualize(1.0), v.RandomEqualize(0.0), v.Erase(2, 3, 5, 7, (1, 2, 3)), v.ToType(np.float16)):
        add("rgb", op)
    for mode in v.ConvertMode:
        source = mode.name.removeprefix("COLOR_").split("2")[0]
        given = "grey" if source == "GRAY" else "rgba" if source.endswith("A") else "rgb"
        add(given, v.ConvertColor(mode), levels=int(mode.name.endswith("GRAY")))
    add("float", v.ConvertColor(v.ConvertMode.COLOR_RGB2BGRA))
    # With channels last, MindSpore's NormalizePad scrambles the pixels.
    add("rgb", v.HWC2CHW(), v.NormalizePad([120, 110, 100], [50, 60, 70], "float16", False))
    add("rgb", v.HWC2CHW(), v.NormalizePad([120, 110, 100], [50, 60, 70], is_hwc=False))
    add("rgb", v.PadToSize((22, 31), fill_value=(1, 2, 3)))
    add("grey", v.PadToSize(30, (4, 1), padding_mode=v.Border.REFLECT))
    add("rgb", v.ResizedCrop(2, 3, 12, 20, (9, 11)), levels=1)
    add("rgb", v.ResizedCrop(2, 3, 12, 20, 14, Inter.NEAREST))
    add("rgb", v.Affine(0, [0.2, -0.1], 1, 0))
    add("rgb", v.Affine(21, [0.1, -0.2], 1.3, [10, -7], fill_value=(9, 8, 7)))
    # MindSpore's OpenCV rounds each place to 1/32 of a pixel, which shows where the image blends with the fill.
    add("rgb", v.Affine(-30, [0, 0], 0.9, 12, Inter.BILINEAR), levels=3)
    add("rgb", v.Perspective(CORNERS, MOVED), levels=3)
    add("rgb", v.Perspective(CORNERS, MOVED, Inter.NEAREST))
    add("rgb", v.RandomSelectSubpolicy([[(v.Invert(), 1.0), (v.VerticalFlip(), 0.0), (v.Posterize(2), 1.0)]]))

    # PIL images
    add("png", v.Decode(to_pil=True), v.Resize(11), v.CenterCrop(8), v.ToTensor(), levels=1.01 / 255)
    for given in ("rgb", "tall", "grey"):
        add(given, pil, v.Resize(7), levels=1)
    add("rgb", pil, v.Resize((8, 10), Inter.NEAREST))
    add("rgb", pil, v.Resize((8, 10), Inter.BICUBIC), levels=1)
    add("rgb", pil, v.Resize((8, 10), Inter.AREA), levels=1)
    add("rgb", pil, v.RandomResizedCrop(8, (1, 1), (26 / 19, 26 / 19)), levels=1)
    add("rgb", pil, v.HorizontalFlip(), v.ToNumpy(), v.Resize((8, 10), Inter.AREA), levels=1)
    add("rgb", pil, t.RandomApply([v.Resize(7)], 1.0), levels=1)
    add("rgb", pil, t.RandomOrder([v.Resize(7)]), levels=1)
    add("rgb", pil, v.CenterCrop((12, 23)))
    add("rgb", pil, v.CenterCrop((22, 31)))
    add("grey1", pil)
    add("rgb", pil, v.Grayscale(), levels=1)
    add("rgb", pil, v.Grayscale(3), levels=1)
    add("grey", pil, v.Grayscale(3))
    add("rgb", pil, v.Grayscale(), v.ToTensor(), levels=1.01 / 255)
    add("rgb", pil, v.FiveCrop((12, 7)), outputs=5)
    add("rgb", pil, v.TenCrop((4, 7)), stacked)
    add("rgb", pil, v.TenCrop(4, True), stacked)
    add("rgb", pil, v.AdjustGamma(2.2, 1.2))
    for given in ("rgb", "grey"):
        for op in (v.AdjustBrightness(1.4), v.AdjustContrast(0.6), v.AdjustSaturation(1.4), v.AutoContrast(2.0)):
            add(given, pil, op, levels=1)
        add(given, pil, v.RandomSharpness((1.5, 1.5)), levels=1)
    add("grey", pil, v.AdjustHue(0.2))
    # In colour, MindSpore goes through Pillow's HSV and loses up to 5 levels, even where no hue is changed.
    add("grey", pil, v.RandomColorAdjust(contrast=(1.3, 1.3)), levels=1)
    add("rgb", pil, v.RandomRotation((25, 25), expand=True))
    add("rgb", pil, v.RandomRotation((90, 90), expand=True))
    add("rgb", pil, v.RandomRotation((25, 25), center=(5, 8), fill_value=9))
    add("rgb", pil, v.Perspective(CORNERS, MOVED, Inter.NEAREST))
    keeping = [
        *(v.AdjustBrightness(1.0), v.AdjustContrast(1.0), v.AdjustGamma(1.0), v.AdjustHue(0.0)),
        *(v.AdjustSaturation(1.0), v.AutoContrast(), v.CenterCrop(4), v.Equalize(), v.FiveCrop(4), v.Grayscale()),
        *(v.Invert(), v.Pad(1), v.Perspective(CORNERS, MOVED), v.RandomAffine(5), v.RandomColor()),
        *(v.RandomColorAdjust(0.1), v.RandomCrop(4), v.RandomGrayscale(), v.RandomHorizontalFlip()),
        *(v.RandomLighting(), v.RandomPerspective(), v.RandomResizedCrop(4), v.RandomRotation(5)),
        *(v.RandomSharpness(), v.RandomVerticalFlip(), v.Resize(4), v.UniformAugment([v.Invert()], 1)),
        *(t.RandomApply([v.Invert()]), t.RandomChoice([v.Invert()]), t.RandomOrder([v.Invert()])),
    ]
    ending = [
        *(v.AdjustSharpness(1.0), v.Affine(0, [0, 0], 1, 0), v.AutoAugment(), v.Crop((0, 0), 4), v.CutOut(2)),
        *(v.GaussianBlur(3), v.HWC2CHW(), v.HorizontalFlip(), v.Normalize([1], [2]), v.PadToSize(30)),
        *(v.Posterize(4), v.RandAugment(), v.RandomEqualize(), v.RandomInvert(), v.RandomResize(4)),
        *(v.RandomSolarize(), v.Rescale(1, 0), v.Resize(4, Inter.AREA), v.ResizedCrop(0, 0, 4, 4, 4), v.Rotate(5)),
        *(v.RandomRotation(5, Inter.AREA), v.ToNumpy(), v.ToTensor(), t.RandomApply([v.VerticalFlip()])),
        t.TypeCast(np.uint8),
    ]
    for op in keeping + ending:
        add("rgb", pil, op, kind)

    # Other columns
    for op in (t.Fill(7), t.PadEnd([3, 2], -1), t.Slice(1), t.Slice([1, 0], [2, 0]), t.Slice(..., slice(1, 3))):
        add("table", op)
    add("table", t.Unique(), outputs=3)
    add("ids", t.Duplicate(), outputs=2)
    add("ids", t.Duplicate(), t.Concatenate(0, np.int32([7, 8]), np.int32([9])))
    for relation in t.Relational:
        add("ids", t.Mask(relation, 3))
    for op in (t.PadEnd([4], "<pad>"), t.PadEnd([3]), t.Fill("x"), t.Mask(t.Relational.EQ, "cat"), t.Slice(-1)):
        add("words", op)
    add("words", t.Concatenate(prepend=np.array(["<start>"])))
    return found


def run(ds, given, operations, outputs):
    names = [f"out{number}" for number in range(outputs)]
    data = ds.NumpySlicesDataset(np.stack([given] * 2), ["x"], shuffle=False).map(operations, "x", names, 1)
    return list(data.create_tuple_iterator(num_epochs=1, output_numpy=True))


def public_names(module):
    """Without what the module merely imports."""
    homes = {name: getattr(thing, "__module__", "") or "" for name, thing in vars(module).items()}
    own = [name for name, home in homes.items() if home.startswith(module.__name__) and name[0] != "_"]
    return sorted(own)


if __name__ == "__main__":
    import mindspore.dataset as ds

    arrays = inputs()
    for name, (given, operations, outputs, _) in chains(ds.vision, ds.transforms).items():
        arrays |= {f"{name}/{at}": value for at, value in enumerate(run(ds, arrays[given], operations, outputs)[0])}
    np.savez_compressed(FOLDER / "arrays.npz", **arrays)
    names = {name: public_names(getattr(ds, name)) for name in ("vision", "transforms", "config")}
    (FOLDER / "names.json").write_text(json.dumps(names, indent=0) + "\n")
