"""A folder of images and a folder of masks, paired by the stems of their files."""

import contextlib
import json
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from gpuloader.core import checks, threads
from gpuloader.core.errors import BadRows, DamagedSampleError, DataError
from gpuloader.core.progress import progress
from gpuloader.formats.image import decode_file
from gpuloader.sources.annotated.source import IMAGE, MaskFileSource
from gpuloader.sources.annotated.table import Table
from gpuloader.sources.base import digest
from gpuloader.sources.listing import list_images
from gpuloader.storage import index_cache, paths
from gpuloader.storage.files import FileList, Names, host_bytes, pack_names, unpack_names
from gpuloader.storage.index_cache import Index, notes_in, pack_notes

_OWNER = "SegmentationDataset"
_MOST_CLASSES = 1 << 16  # a mask has 16 bits at most


def by_stem(names: Iterable[str], suffix: str = "") -> dict[str, list[str]]:
    """The files whose stems end with `suffix`, by their paths without that and the extension."""
    found = defaultdict(list)
    for name in names:
        if (stem := name.rpartition(".")[0]).endswith(suffix):
            found[stem.removesuffix(suffix)].append(name)
    return dict(found)


def paired_index(
    image_root: str, mask_root: str, images: Sequence[tuple[str, str]], masks: Mapping[str, list[str]], suffix: str = ""
) -> Index:
    """`images` has each one's stem and file."""
    table, chosen = Table({}), []
    for stem, image in images:
        row, found = table.add_image(image), masks.get(stem, [])
        chosen.append(found[0] if found else "")
        if len(found) != 1:
            fault = f"there are several, {paths.some(found)}" if found else "there is no such file"
            table.add_fault(row, f"its mask {paths.printable(os.path.join(mask_root, stem + suffix))}.*", fault)
    names = Names.of(pack_names(chosen))
    return table.index(image_root) | {"masks": names.data, "mask_sizes": FileList.under(mask_root, names).sizes}


def open_pairs(
    images: paths.Path, masks: paths.Path, image_suffix: str, mask_suffix: str, fill: int, num_classes: int | None
) -> MaskFileSource:
    roots = paths.folder(_OWNER, "images", images), paths.folder(_OWNER, "masks", masks)
    fill = checks.integer(_OWNER, "fill", fill)
    classes = 0 if num_classes is None else checks.integer(_OWNER, "num_classes", num_classes, 1, _MOST_CLASSES)
    for name, suffix in (("image_suffix", image_suffix), ("mask_suffix", mask_suffix)):
        if not isinstance(suffix, str):
            raise TypeError(f"{_OWNER}: {name} must be the end of a stem, such as '_mask', not {suffix!r}.")
    if os.path.samefile(*roots) and image_suffix == mask_suffix:
        raise ValueError(f"{_OWNER}: images and masks are one folder. Tell them apart, as with mask_suffix='_mask'.")
    listings = [list_images(root).whole(_OWNER) for root in roots]
    stamp = digest(*(each.index[part].tobytes() for each in listings for part in ("folders", "first_files", "names")))

    def build() -> Index:
        own, others = (listing.names() for listing in listings)
        return _pair(*roots, by_stem(own, image_suffix), by_stem(others, mask_suffix), image_suffix, mask_suffix)

    index = index_cache.cached_index("pairs-1", json.dumps([*roots, image_suffix, mask_suffix]), stamp, build)
    if classes:
        index |= _with_classes_checked(roots[1], index, classes, fill)
    source = MaskFileSource(_OWNER, *roots, index, (IMAGE, "mask"), fill)
    source.class_indexing = {str(label): label for label in range(classes)} or None
    if strays := unpack_names(index["strays"]):
        place = paths.printable(roots[1])
        warnings.warn(f"{_OWNER}: {len(strays):,} masks in {place} have no image: {paths.some(strays)}.", stacklevel=1)
    return source


def _with_classes_checked(root: str, index: Index, classes: int, fill: int) -> Index:
    """The index's notes, with a fault for each mask that holds another value. They are saved, as all are decoded."""
    names, notes = Names.of(index["masks"]), notes_in(index)
    files, mask_paths = (
        FileList.under(root, names, index["mask_sizes"]),
        [f"{root}/{name}" for name in unpack_names(names.data)],
    )
    stamp = digest(index_cache.file_stamp(filter(os.path.isfile, mask_paths)), mask_paths, notes)

    def check(row: int) -> None:
        with contextlib.suppress(BadRows, DamagedSampleError):  # reading it says what is wrong
            mask = decode_file(files.read(np.array([row]), host_bytes).row(0), "mask")
            if len(others := np.unique(mask[(mask >= classes) & (mask != fill)])):
                notes["faults"][str(row)] = (
                    f"its mask {paths.printable(mask_paths[row])} holds {paths.some(map(str, others))}, but "
                    f"num_classes is {classes}. Save it as a PNG of class ids from 0, or pass the value that marks "
                    "pixels to ignore as fill."
                )
        bar.update(1)

    def build() -> Index:
        threads.each(check, len(names))
        return pack_notes(**notes)

    with progress("Checking masks", len(names)) as bar:
        return index_cache.cached_index("classes-1", json.dumps([root, len(names), classes, fill]), stamp, build)


def _pair(
    image_root: str,
    mask_root: str,
    images: dict[str, list[str]],
    masks: dict[str, list[str]],
    image_suffix: str,
    mask_suffix: str,
) -> Index:
    # Where a file is found as both, it is what the deeper folder or the longer suffix says.
    if (len(mask_root), len(mask_suffix)) > (len(image_root), len(image_suffix)):
        images = _without(image_root, images, mask_root, masks)
    else:
        masks = _without(mask_root, masks, image_root, images)
    for kind, root, found, suffix in (
        ("image", image_root, images, image_suffix),
        ("mask", mask_root, masks, mask_suffix),
    ):
        if not found:
            raise DataError(
                f"{_OWNER}: there is no {kind} named *{suffix}.* in {paths.printable(root)}, which holds "
                f"{paths.contents(root)}. Check the path, and {kind}_suffix."
            )
    if images.keys().isdisjoint(masks):
        image, mask = min(images), min(masks)
        common = len(os.path.commonprefix([image, mask]))
        image_end, mask_end = (image[common:], mask[common:]) if common else ("", "_mask")
        raise DataError(
            f"{_OWNER}: no image has a mask of the same name and subfolder: the first are "
            f"{paths.some([images[image][0], masks[mask][0]])}. If their stems end differently, say how, as in "
            f"image_suffix={image_end + image_suffix!r}, mask_suffix={mask_end + mask_suffix!r}."
        )
    listed = [(stem, file) for stem, files in images.items() for file in files]
    strays = pack_names(file for stem, files in masks.items() if stem not in images for file in files)
    return paired_index(image_root, mask_root, listed, masks, mask_suffix) | {"strays": strays}


def _without(
    root: str, files: dict[str, list[str]], other_root: str, others: dict[str, list[str]]
) -> dict[str, list[str]]:
    taken = {f"{other_root}/{name}" for names in others.values() for name in names}
    kept = {stem: [name for name in names if f"{root}/{name}" not in taken] for stem, names in files.items()}
    return {stem: names for stem, names in kept.items() if names}
