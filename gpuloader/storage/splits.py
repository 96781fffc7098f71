"""Telling from a name that a folder or file is a part of a dataset that must stay apart from the others."""

import re

_KINDS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "evaluation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
    **dict.fromkeys(("pred", "predict", "prediction", "unlabeled", "unlabelled"), "unlabelled"),
    **dict.fromkeys(("fold", "split"), "fold"),
}
IMAGE_WORDS = frozenset(("image", "images", "img", "imgs", "jpg", "jpeg", "png", "jpegimages", "photos", "pictures"))
_FILLERS = IMAGE_WORDS | {"set", "data"}


def words(name: str) -> list[str]:
    """The words of a name, in lower case and without its numbers.

    >>> words("seg_TrainSet2"), words("testset")
    (['seg', 'train', 'set'], ['test', 'set'])
    """
    found = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\dA-Za-z_]+", name)]
    return [part for word in found for part in ((word[:-3], "set") if word[:-3] + "set" == word != "set" else (word,))]


def mentioned(name: str) -> frozenset[str]:
    """The kinds of split that a name speaks of. A class can too, as "bullet_train" does."""
    return frozenset(_KINDS[word] for word in words(name) if word in _KINDS)


def is_split(name: str) -> bool:
    """Whether a name speaks of a split and of nothing else."""
    return bool(mentioned(name)) and all(word in _KINDS or word in _FILLERS for word in words(name))
