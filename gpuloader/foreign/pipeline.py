"""A user's transform with its translations, which hold for as long as nothing in it is changed."""

import itertools
import operator
from collections.abc import Collection, Iterator
from typing import Any

from gpuloader.foreign import recognising
from gpuloader.foreign.forms import Form
from gpuloader.foreign.translating import Translation, flattened, translate, wants_picture


class Pipeline:
    def __init__(self, transform: Any) -> None:
        self.transform, self.steps = transform, flattened(transform)
        self.wants_picture = wants_picture(self.steps)
        self._translations: dict[tuple[int, Form], Translation] = {}
        self._watched = list(_holders(transform, set()))
        self._held = list(itertools.chain.from_iterable(self._watched))

    def __reduce__(self) -> tuple[Any, ...]:
        return Pipeline, (self.transform,)

    def of(self, transform: Any) -> "Pipeline":
        """This one if it still stands for `transform`, else a new one. Quick enough to ask for each sample."""
        same = transform is self.transform and sum(map(len, self._watched)) == len(self._held)
        same = same and all(map(operator.is_, itertools.chain.from_iterable(self._watched), self._held))
        return self if same else Pipeline(transform)

    def translation(self, start: int, form: Form) -> Translation:
        """Of the steps from `start` on."""
        if (found := self._translations.get((start, form))) is None:
            found = self._translations[start, form] = translate(self.steps[start:], form)
        return found

    def ending(self, start: int, form: Form | None) -> Translation | None:
        """The same, if it takes the steps to their end and gives a tensor."""
        found = form and self.translation(start, form)
        return found if found and start + found.count == len(self.steps) and found.form.is_tensor else None


def _holders(thing: Any, seen: set[int]) -> Iterator[Collection[Any]]:
    """Live views of the attributes of the libraries' objects, and of the containers among them."""
    if isinstance(thing, list | dict) or (isinstance(thing, tuple) and any(map(callable, thing))):
        values = thing.values() if isinstance(thing, dict) else thing
    elif recognising.library_class(thing) is not object and callable(thing) and hasattr(thing, "__dict__"):
        values = vars(thing).values()
    else:
        return
    if id(thing) not in seen:
        seen.add(id(thing))
        yield values
        for value in values:
            yield from _holders(value, seen)
