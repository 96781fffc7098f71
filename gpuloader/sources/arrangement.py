"""Folders of images whose subfolders are not classes, which would be read with wrong labels."""

import os
import re

import numpy as np

from gpuloader.sources.listing import Listing
from gpuloader.storage import paths, splits

_LABEL_FILES = (".csv", ".tsv", ".txt", ".lst", ".json", ".jsonl", ".xml", ".mat", ".parquet", ".xls", ".xlsx")
_NOTES = re.compile(r"read_?me|licen[cs]e|copying|citation|terms", re.IGNORECASE)
_ANNOTATION_WORDS = {"mask", "masks", "label", "labels", "annotation", "annotations", "segmentation", "gt"}


def objection(listing: Listing) -> str | None:
    """Why the folders in the root do not look like classes, and how else to read them."""
    inside: dict[str, set[str]] = {}  # for each folder that has images, the folders in it that do
    for folder in listing.folders:
        top, *below = folder.split("/")
        inside.setdefault(top, set()).update(below[:1])
    place, names = paths.printable(listing.root), sorted(inside)

    if found := _splits(inside):
        advice = "ImageListDataset reads images whose labels are in a file or a list"
        if inside[found[0]]:
            advice = f"Pass one of them, such as {os.path.join(place, found[0])}"
        return f"expected class folders in {place}, but found the splits {paths.some(found)}. {advice}"
    if len(names) == 1 and (folder_of_classes := _folder_of_classes(listing)):
        return (
            f"all images of {place} are in the one folder {names[0]}, so they would have the same label. If the path "
            f"is too high, pass {os.path.join(place, folder_of_classes)}"
        )
    holders = [name for name in names if splits.IMAGE_WORDS.intersection(splits.words(name))]
    is_one_heap = len(names) == 1 or (holders == names and len({tuple(splits.words(name)) for name in names}) == 1)
    if is_one_heap and (files := _label_files(listing, [name for name in listing.classes if name not in inside])):
        return (
            f"{place} has images in {paths.some(names)} and no folder for each class, so the labels in "
            f"{paths.some(files, 3)} would be lost. ImageListDataset reads images with a file of labels"
        )
    annotations = [name for name in names if _ANNOTATION_WORDS.issuperset(splits.words(name) or [""])]
    if annotations and any(splits.IMAGE_WORDS.issuperset(splits.words(name)) for name in holders):
        return (
            f"{place} has the images in {holders[0]} and their annotations in {annotations[0]}, which are not classes. "
            "SegmentationDataset reads images with their masks"
        )
    return None


def _splits(inside: dict[str, set[str]]) -> list[str]:
    """The folders that are splits. One alone among others may be a class: trains are vehicles too."""
    plain = [name for name in sorted(inside) if splits.is_split(name)]
    likely = [name for name in sorted(inside) if splits.mentioned(name)]
    if len(inside) == 1:
        # Images to be classified are often kept in a lone folder named test, whose label no one uses.
        return [name for name in plain if inside[name] or splits.mentioned(name) & {"train", "validation"}]
    if len(plain) > 1:
        return plain
    all_differ = len(likely) == len(inside) and len(set(map(splits.mentioned, likely))) > 1
    same_classes = any(
        name != other and len(inside[name]) > 1 and inside[name] == inside[other] for name in plain for other in inside
    )
    return sorted(inside) if all_differ or same_classes else []


def _folder_of_classes(listing: Listing) -> str | None:
    """The folder above all images, if most of them are in its subfolders."""
    above = os.path.commonpath(listing.folders)
    counts = dict(zip(listing.folders, np.diff(listing.index["first_files"]).tolist(), strict=True))
    loose = counts.pop(above, 0)
    return above if len(counts) > 1 and loose < sum(counts.values()) else None


def _label_files(listing: Listing, folders_without_images: list[str]) -> list[str]:
    return sorted(
        os.path.join(folder, name)
        for folder in ["", *folders_without_images]
        for name in listing.entries(folder)
        if name.lower().endswith(_LABEL_FILES) and not paths.is_hidden_name(name) and not _NOTES.match(name)
    )
