"""CSV, TSV and xlsx: grids of cells under a header. Every cell stays text, so NA, 01 and true stay what they are."""

import csv
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice

import pyarrow as pa

from auditor.core.errors import InputError, nearest
from auditor.core.messages import Note, listing
from auditor.data.files.formats import TEXT
from auditor.data.files.locations import InputFile

MAX_CELL = 100_000_000
"""Characters in one CSV cell. Without a limit, a quotation mark that is never closed would take all the memory."""
_BLOCK_ROWS, _HEADER_WITHIN = 2048, 30
Wanted = Callable[[str], bool]


def _header_row(rows: Sequence[Sequence[str | None]], wanted: Wanted) -> int:
    """The first row that names the columns we look for. One such name could be a mere value, except under titles."""
    filled = [[cell for cell in row if cell and cell.strip()] for row in rows]
    for i, cells in enumerate(filled):
        under_titles = len(cells) > 1 and all(len(above) <= 1 for above in filled[:i])
        if sum(map(wanted, cells)) >= (1 if under_titles else 2):
            return i
    return next((i for i, cells in enumerate(filled) if cells), 0)


def _names(header: Iterable[str | None]) -> list[str]:
    return [(cell or "").strip() or f"unnamed {i}" for i, cell in enumerate(header, 1)]


def _title_note(lines: Iterable[str]) -> list[Note]:
    titles = [line.strip() for line in lines if line.strip()]
    return [f"Text above the header was left out: {listing(titles, 3)}."] if titles else []


class Delimited:
    """Read with the standard library, since polars pads a row that was cut short, and joins rows at stray quotes."""

    def __init__(self, file: InputFile, wanted: Wanted, encoding: str) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
        self.file, self.encoding = file, encoding
        with file.open_text(encoding) as stream:
            lines = list(islice(stream, _HEADER_WITHIN))
        if "\0" in "".join(lines[:1]):
            raise UnicodeError
        separators = "\t,;|" if file.ending != ".csv" else ",;\t|"
        splits = [{each: next(csv.reader([line], delimiter=each), []) for each in separators} for line in lines]
        widest = [max(split.items(), key=lambda item: len(item[1])) for split in splits]
        self.skip = _header_row([cells for _, cells in widest], wanted)
        self.separator, self.header = widest[self.skip] if lines else (",", [])
        self.spaced = len(self.header) > 1 and all(cell.startswith(" ") for cell in self.header[1:])
        self.width = max((i for i, cell in enumerate(self.header, 1) if cell.strip()), default=0)
        self.schema = pa.schema([(name, TEXT) for name in _names(self.header[: self.width])])
        self.notes = _title_note(" ".join(cells) for _, cells in widest[: self.skip])
        self.notes += [f"Text files were read as {encoding}."] * (encoding != "utf-8")

    def count(self) -> int:
        return sum(1 for _ in self._rows())

    def read(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        places = [self.schema.get_field_index(name) for name in names]
        with closing(self._rows()) as rows:
            while block := list(islice(rows, _BLOCK_ROWS)):
                yield pa.record_batch([pa.array([row[i] or None for row in block], TEXT) for i in places], names=names)

    def _rows(self) -> Generator[list[str]]:
        with self.file.open_text(self.encoding) as stream:
            lines = islice(stream, self.skip + 1, None)
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=self.spaced, strict=True)
            line, width = 0, self.width
            try:
                for row in reader:
                    if row != self.header and "".join(row).strip():
                        if len(row) != width and (len(row) < width or "".join(row[width:]).strip()):
                            raise self._refusal(
                                line, f"has {len(row)} cell{'s' * (len(row) > 1)} where the header has {width}"
                            )
                        if reader.line_num > line + 1 and self._swallowed(row):
                            raise self._refusal(line, "opens a quotation that runs over the rows after it")
                        yield row
                    line = reader.line_num
            except csv.Error as error:
                if "limit" in str(error):
                    raise self._refusal(line, f"has a cell past the limit of {MAX_CELL:,} characters") from None
                raise self._refusal(line, "has a quotation mark that is not closed at the end of its cell") from None

    def _swallowed(self, row: list[str]) -> bool:
        """Whether a cell holds whole rows. Many TSV files quote nothing, so a text's own marks can pair up."""
        tabs = self.width - 1
        return self.separator == "\t" and any(0 < cell.count("\t") == cell.count("\n") * tabs for cell in row)

    def _refusal(self, lines_read: int, fact: str) -> InputError:
        with self.file.open_text(self.encoding) as stream:
            if '\\"' in next(islice(stream, self.skip + lines_read + 1, None), ""):
                return InputError(
                    f"{self.file.name}: line {self.skip + lines_read + 2} has a backslash before a quotation mark, "
                    "where "
                    "CSV doubles the mark. Spark does that by default: write the file with option('escape', '\"'), "
                    "or as parquet."
                )
        return InputError(
            f"{self.file.name}: line {self.skip + lines_read + 2} {fact}. Check that the file is complete and has one "
            'header row, and that a text with a separator, line break or " is in quotes, with each " inside it '
            "doubled."
        )


class Workbook:
    """One sheet, held in memory: a sheet ends at about a million rows."""

    def __init__(self, file: InputFile, wanted: Wanted, sheet: str | None) -> None:
        import fastexcel

        with file.open() as stream:
            content = stream.read()
        try:
            book = fastexcel.read_excel(content)
            if sheet is not None and sheet not in book.sheet_names:
                raise InputError(f'{file.name} has no sheet "{sheet}". {nearest(sheet, book.sheet_names)}')
            names = book.sheet_names if sheet is None else [sheet]
            loaded = [book.load_sheet(name, header_row=None, dtypes="string") for name in names]
            grids = {each.name: each.to_polars() for each in loaded if each.height}
        except fastexcel.FastExcelError as error:
            raise ValueError(str(error).splitlines()[0]) from None
        headers = {name: _header_row(grid.head(_HEADER_WITHIN).rows(), wanted) for name, grid in grids.items()}
        fitting = [name for name in grids if any(wanted(cell or "") for cell in grids[name].row(headers[name]))]
        if not grids:
            raise InputError(f"{file.name} has no rows. Check the export, or name another sheet with --sheet.")
        if len(fitting or grids) > 1:
            raise InputError(f"{file.name} has the sheets {listing(fitting or grids)}. Name one with --sheet.")
        name = next(iter(fitting or grids))
        grid, top = grids[name], headers[name]
        self.notes = _title_note(" ".join(filter(None, row)) for row in grid.head(top).rows())
        if len(grids) > 1:
            self.notes.append(f'Of {len(grids)} sheets, "{name}" was read. --sheet names another.')
        grid = grid.slice(top)
        grid = grid.select(column.name for column in grid if column.null_count() < grid.height)
        header = grid.row(0)
        rows = [row for row in grid.slice(1).iter_rows() if row != header and "".join(filter(None, row)).strip()]
        columns = [pa.array([row[i] for row in rows], TEXT) for i in range(len(header))]
        self.table = pa.table(columns, names=_names(header))
        self.schema = self.table.schema

    def count(self) -> int:
        return int(self.table.num_rows)

    def read(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        yield from self.table.select(names).to_batches(_BLOCK_ROWS)
