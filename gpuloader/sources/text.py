"""Text files with one row on each line."""

from collections.abc import Sequence

from gpuloader.core.errors import DataError
from gpuloader.sources import lines
from gpuloader.storage import paths

_OWNER = "TextFileDataset"


class TextSource(lines.LineSource):
    """Column "text" is a line without its ending. Empty lines are not rows; lines of spaces are."""

    columns = ("text",)

    def __init__(self, dataset_files: paths.Path | Sequence[paths.Path], *, encoding: str = "utf-8") -> None:
        super().__init__(_OWNER, dataset_files)
        text = lines.Strings()
        for path in self.files:
            numbered = enumerate(lines.read_lines(_OWNER, path, encoding), 1)
            rows = ((number, row) for number, line in numbered if (row := line.removesuffix("\n")))
            for numbers, block in lines.blocks(rows):
                self._line_numbers.extend(numbers)
                text.extend(block)
            self._file_ends.append(len(self))
        if not len(self):
            raise DataError(f"{_OWNER}: there is no line of text in {paths.some(self.files)}. Check the files.")
        self._stored = {"text": text}

    def __repr__(self) -> str:
        return f"text files {paths.some(self.files, 2)}"
