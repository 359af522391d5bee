"""Excel stores $0.67, 007, 25% and 14:30 as a number and a format. This gives back what the sheet shows."""

import datetime
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any

from rlpr_lite.reader.table import Shown

TOKEN = re.compile(r'"[^"]*"?|[\\_*].|\[[^\]]*\]|AM/PM|General|E[+-]|y+|m+|d+|h+|s+|.', re.IGNORECASE | re.DOTALL)
DIGITS = ("0", "#", "?")
FRACTION = re.compile(r"(?P<whole>[#0] )?[#?0]+/(?:(?P<fixed>[1-9]\d*)|(?P<free>[#?0]{1,5}))")
# The order of day and month in these two is that of whoever opens the file.
LOCAL_DATES = ("mm-dd-yy", "m/d/yy h:mm")
EVERY_DIGIT = Context(prec=1000, rounding=ROUND_HALF_UP)


def shown(value: Any, number_format: str) -> Any:
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return _shown_moment(value, number_format)
    if isinstance(value, bool) or (isinstance(value, int) and number_format in ("General", "0", "@")):
        return value
    number = _decimal(value)
    sections = _sections(number_format)
    if (
        not number.is_finite()
        or not any(token in DIGITS for token in sections[0])
        or "[<" in number_format
        or "[>" in number_format
    ):
        return Shown(value, _plain(number))
    if fraction := FRACTION.fullmatch("".join(sections[0]).strip()):
        return Shown(value, _fraction(number, fraction), _plain(number))
    sign, is_percent = "-" * (number < 0), "%" in sections[0]
    text, is_exact = _number(abs(number), sections[0])
    spellings = [sign + text]
    if number < 0 and sections[1:] and "(" in map(_literal, sections[1]):  # as accountants write it
        spellings.append(_number(-number, sections[1])[0])
    is_code = re.match(r"0\d", text)
    if not is_exact or not (is_percent or is_code or re.fullmatch(r"[\d.]+", text)):
        spellings.append(_plain(number * 100) + "%" if is_percent else _plain(number))
    return Shown(value, *spellings)


def _decimal(value: float) -> Decimal:
    return Decimal(f"{value:.15g}" if isinstance(value, float) else value)  # Excel's precision: =0.1+0.2 shows 0.3


def _plain(number: Decimal) -> str:
    return f"{number.normalize():f}" if number.is_finite() and abs(number.adjusted()) < 21 else f"{float(number):.15g}"


@lru_cache(maxsize=256)
def _sections(number_format: str) -> list[list[str]]:
    sections: list[list[str]] = [[]]
    for token in TOKEN.findall(number_format[:255]):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _literal(token: str) -> str:
    if token.startswith("[$"):  # a currency and its locale
        return token[2:-1].partition("-")[0]
    if token[0] in "_*[":  # padding, or a colour
        return ""
    return token.strip('"') if token[0] == '"' else token[1:] if token[0] == "\\" else token


def _number(number: Decimal, tokens: list[str]) -> tuple[str, bool]:
    """The text, and whether it has all of the number's digits."""
    places = [at for at, token in enumerate(tokens) if token in DIGITS]
    if not places:
        return "".join(map(_literal, tokens)).strip(), False
    start = places[0] - (tokens[places[0] - 1 : places[0]] == ["."])
    end = places[-1] + 1
    thousands = next((count for count, token in enumerate(tokens[end:]) if token != ","), len(tokens) - end)
    number = number.scaleb(2 * tokens.count("%") - 3 * thousands)
    body, power = tokens[start:end], ""
    if marks := [at for at, token in enumerate(body) if token.upper() in ("E+", "E-")]:
        exponent = number.adjusted() if number else 0
        number, body, power = number.scaleb(-exponent), body[: marks[0]], f"E{exponent:+0{len(body) - marks[0]}}"
    point = body.index(".") if "." in body else len(body)
    decimals = [token for token in body[point:] if token in DIGITS]
    rounded = number.quantize(Decimal(1).scaleb(-len(decimals)), context=EVERY_DIGIT)
    whole, _, fraction = f"{rounded:f}".partition(".")
    fraction = fraction.rstrip("0").ljust(decimals.count("0"), "0")
    digits = _whole(whole, body[:point]) + "." * bool(fraction) + fraction + power
    before, after = ("".join(map(_literal, part)) for part in (tokens[:start], tokens[end + thousands :]))
    return (before + digits + after).strip(), rounded == number and not thousands


def _whole(digits: str, tokens: list[str]) -> str:
    """Filled in from the right, around any marks such as the hyphen in 00000-0000."""
    digits = digits.zfill(tokens.count("0"))
    if "," in tokens:
        return re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", digits)
    left, pieces = list(digits), []
    for token in reversed(tokens):
        pieces.append((left.pop() if left else "") if token in DIGITS else _literal(token))
    return "".join([*left, *reversed(pieces)])


def _fraction(number: Decimal, form: re.Match[str]) -> str:
    size = Fraction(abs(number))
    whole = int(size) if form["whole"] else 0
    if form["fixed"]:
        below = int(form["fixed"])
        above = round((size - whole) * below)
    else:
        above, below = (size - whole).limit_denominator(10 ** len(form["free"]) - 1).as_integer_ratio()
    parts = (
        [str(whole + above // below)]
        if form["whole"] and above in (0, below)
        else [str(whole)] * bool(whole) + [f"{above}/{below}"]
    )
    return "-" * (number < 0) + " ".join(parts)


def _shown_moment(value: Any, number_format: str) -> Any:
    """A whole date comes first as 2024-02-01, which no one can misread."""
    if number_format in LOCAL_DATES or not any(
        re.match(r"\[?[ymdhs]", each, re.IGNORECASE) for each in _sections(number_format)[0]
    ):
        return value
    tokens = _sections(number_format)[0]
    text = _moment(value, tokens)
    if isinstance(value, datetime.timedelta):
        return Shown(value, text)
    standard = str(value).removesuffix(" 00:00:00")
    is_whole_date = {"y", "d"} <= {token[0].lower() for token in tokens}
    return Shown(value, standard, text) if is_whole_date else Shown(value, text, standard)


def _moment(value: Any, tokens: list[str]) -> str:
    first_day = datetime.datetime(1900, 1, 1)
    if isinstance(value, datetime.timedelta):
        moment = first_day + abs(value)
    elif isinstance(value, datetime.datetime):
        moment = value
    else:
        parts = (first_day, value) if isinstance(value, datetime.time) else (value, datetime.time())
        moment = datetime.datetime.combine(*parts)
    elapsed = int((moment - first_day).total_seconds())
    codes = [token.lower() for token in tokens]
    hour = (moment.hour - 1) % 12 + 1 if "am/pm" in codes else moment.hour
    units = {at: code.strip("[]")[0] for at, code in enumerate(codes) if re.fullmatch(r"\[?([ymdhs])\1*\]?", code)}
    order, pieces = list(units), []
    for at, code in enumerate(codes):
        if at not in units:
            is_decimal = code == "0" and "." in codes[:at]
            decimal = f"{moment.microsecond:06}"[min(5, at - codes.index(".") - 1)] if is_decimal else None
            pieces.append(decimal or (f"{moment:%p}" if code == "am/pm" else _literal(tokens[at])))
            continue
        unit, rank = units[at], order.index(at)
        # "m" is minutes after hours or before seconds, and otherwise the month.
        is_minutes = (rank and units[order[rank - 1]] == "h") or [
            units[each] for each in order[rank + 1 : rank + 2]
        ] == ["s"]
        if code[0] == "[":
            pieces.append(str(elapsed // {"h": 3600, "m": 60}.get(unit, 1)).zfill(len(code) - 2))
        elif unit == "y":
            pieces.append(f"{moment:%Y}" if len(code) > 2 else f"{moment:%y}")
        elif len(code) > 2 and unit in "md":
            pieces.append(moment.strftime({"mmm": "%b", "ddd": "%a"}.get(code, "%B" if unit == "m" else "%A")))
        else:
            month_or_minute = moment.minute if is_minutes else moment.month
            number = {"m": month_or_minute, "d": moment.day, "h": hour, "s": moment.second}[unit]
            pieces.append(str(number).zfill(len(code)))
    is_negative = isinstance(value, datetime.timedelta) and value.days < 0
    return "-" * is_negative + "".join(pieces).strip()
