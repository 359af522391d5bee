"""Anki's notes in plain text → a table. Lines such as #separator:tab at the top say how the file is laid out."""

import re
from collections.abc import Iterator
from html.parser import HTMLParser

from rlpr_lite.errors import UserError
from rlpr_lite.reader.delimited import split_cells
from rlpr_lite.reader.names import count_roles
from rlpr_lite.reader.table import Request, Row, Table, listing, log

DIRECTIVE = re.compile(
    r"#(separator|html|columns|tags|deck|notetype|if matches|(?:tags|deck|notetype|guid) column):(.*)\n"
)
SEPARATORS = {"tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "colon": ":", "space": " "}
CLOZE = re.compile(r"\{\{c(\d+)::((?:(?!::|\}\}|\{\{).)*)(?:::([^{}]*))?\}\}", re.DOTALL)
MEDIA = re.compile(r"<img\b|\[sound:", re.IGNORECASE)


def is_card_export(text: str) -> bool:
    return bool(DIRECTIVE.match(text))


def card_table(name: str, text: str) -> Table:
    directives: dict[str, str] = {}
    end = 0
    while found := DIRECTIVE.match(text, end):
        directives[found[1]], end = found[2], found.end()
    separator = directives.get("separator", "tab")
    if (separator := SEPARATORS.get(separator.strip().lower(), separator)) not in SEPARATORS.values():
        raise UserError(f"{name}: unknown separator {listing([separator])}. Write one of {', '.join(SEPARATORS)}.")
    grid = split_cells(name, "\n" * text.count("\n", 0, end) + text[end:], separator, mind_bare_quotes=False)
    columns = _columns(directives, separator, max((len(cells) for _, cells in grid), default=0))
    rows: dict[str, Row] = {}
    with_media = 0
    for line, cells in grid:
        note = dict(zip(columns, cells, strict=False))
        if MEDIA.search(note.get("front", "")):
            with_media += 1
        elif any(cells):
            if directives.get("html", "").strip() == "true":
                note = {column: _without_html(field) for column, field in note.items()}
            rows |= {f"line {line}{part}": card for part, card in _cards(note)}
    if rows and not any("back" in card for card in rows.values()):
        raise UserError(
            f"{name}: no card has a back after a {separator!r}. Mend the #separator line, or export it again."
        )
    if with_media:
        log.warning("%s: skipped %d of the cards, for a picture or a sound on the front", name, with_media)
    return Table(name, rows)


def _columns(directives: dict[str, str], separator: str, width: int) -> list[str]:
    """A note's first two fields are its front and back, unless their own names are ones that we know."""
    given = [column.strip() for column in directives.get("columns", "").split(separator)]
    special = {number.strip(): key.removesuffix(" column") for key, number in directives.items() if " column" in key}
    sides = iter(() if count_roles(given, Request()) == 2 else ("front", "back"))
    own = dict(enumerate(given, 1))
    return [special.get(str(at)) or next(sides, None) or own.get(at) or f"column {at}" for at in range(1, width + 1)]


def _cards(note: Row) -> Iterator[tuple[str, Row]]:
    """The note itself, or a card for each of its cloze deletions. The back of such a note only adds to it."""
    deletions = list(CLOZE.finditer(front := note.get("front", "")))
    if not deletions:
        yield "", note
    for number in dict.fromkeys(each[1] for each in deletions):
        answer = ", ".join(each[2] for each in deletions if each[1] == number)
        yield f".{number}", note | {"front": _blanked(front, number), "back": answer, "extra": note.get("back")}


def _blanked(text: str, number: str) -> str:
    return CLOZE.sub(lambda each: f"[{each[3] or '...'}]" if each[1] == number else each[2], text)


class _TextOfHtml(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []

    def handle_data(self, data: str) -> None:
        self.pieces.append(data)

    def handle_starttag(self, tag: str, attrs: object) -> None:
        # Without its mark, 10<sup>2</sup> would be 102.
        self.pieces.append("\n" if tag in ("br", "div", "p", "li", "tr") else {"sup": "^", "td": " "}.get(tag, ""))


def _without_html(field: str) -> str:
    parser = _TextOfHtml()
    parser.feed(field)
    parser.close()
    return "".join(parser.pieces).replace("\xa0", " ").strip()
