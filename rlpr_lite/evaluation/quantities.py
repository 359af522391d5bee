"""Numbers, units and dates in text: reading them, and finding the number that an answer settles on."""

import math
import re
from contextlib import suppress
from datetime import datetime
from fractions import Fraction
from functools import cache, lru_cache
from importlib import import_module
from typing import NamedTuple

import dateutil.parser

from rlpr_lite.evaluation.wording import GLUE, in_digits, words

_MONTH = r"(?:(?:jan|febr?)(?:uary)?|mar(?:ch)?|apr(?:il)?|(?-i:May)|june?|july?|aug(?:ust)?|oct(?:ober)?"
_MONTH += r"|(?:sept?|nov|dec)(?:ember)?)\b"
_DAY = r"(?:[0-2]?\d|3[01])(?:st|nd|rd|th)?\b"
MOMENT = re.compile(
    rf"(?<![\w.:])(?:(?P<date>(?:{_DAY} (?:of )?{_MONTH}|{_MONTH}\.? {_DAY})(?:,? \d{{4}}\b)?)"
    r"|\d\d?(?::\d\d){0,2} ?[ap]\.?m\b|\d\d?(?::\d\d){1,2})(?![:.,]?\d)",
    re.IGNORECASE,
)
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6, "crore": 10**7}
_SCALES |= {"billion": 10**9, "bn": 10**9, "trillion": 10**12, "万": 10**4, "亿": 10**8}
_SIGNS = {"$": "dollar", "usd": "dollar", "€": "euro", "eur": "euro", "£": "pound", "gbp": "pound", "%": "percent"}
_FACTOR = r"(?:square |cubic |degrees? (?=[CFcf](?:elsius|ahrenheit|\b)))?(?:[%‰$€£]|°[CF]?|[^\W\d_]+)(?:\^-?\d)?"
_NUMBER = re.compile(
    r"(?<![A-Za-z\d^])(?<![A-Za-z]-)(?P<minus>-|(?i:minus|negative) )?\+?(?P<currency>(?:[$€£¥₹]|USD|EUR|GBP) ?)?"
    r"(?P<late_minus>-)?(?:(?P<whole>\d+) (?=\d+/\d))?"
    r"(?P<digits>(?P<grouped>[1-9]\d{0,2}(?:[, ]\d{3})+(?!\d))(?:\.\d+)?|\d+(?:[.,]\d+)?|\.\d+)"
    r"(?: ?/ ?(?P<divisor>[1-9]\d*))?(?:(?:[eE]| ?(?:[x×*]|\\times|\\cdot) ?10\^\{?)(?P<power>[-+]?\d{1,3})(?!\d)\}?)?"
    rf"(?:(?:st|nd|rd|th)\b)?(?: ?(?P<scale>(?i:{'|'.join(_SCALES)}))(?![a-z]))?"
    rf"(?:(?P<gap>[ -]?)(?!(?:{'|'.join(filter(str.isalpha, GLUE))}|minus|negative|per) )(?P<unit>{_FACTOR}))?"
    rf"(?P<rate>(?:(?:/| per )(?:{_FACTOR})){{0,3}})"
)
# With "#" for the number: what makes it a bound, or part of a calculation, a list, a range or an address.
_QUALIFIED = re.compile(
    r"\b(?:than|least|most|up to|under|over|above|below|before|after|until|within|beyond|almost|nearly|between"
    r"|exceed\w*|(?:short|shy|excess|upwards|root|half|third|quarter) of|twice|double|plus|times) #"
    r"|# (?:and (?:over|under|above|below|up|a half)|squared|cubed|factorial|plus|hal[fv]|quarters? of|\w+illion|pi\b)"
    r"|[\\^√π<>≤≥]|\bsqrt|# [-+*/×÷]|[-+*/×÷] ?#|\d(?:\W|and|to|x|和)*#|#(?:\W|and|to|x|和)*\d",
    re.IGNORECASE,
)
_HARMLESS = GLUE | {"about", "approximately", "around", "exactly", "only", "just", "total", "equals", "~"}
_registry = cache(lambda: import_module("pint").UnitRegistry())  # slow to load, and most answers need none


class Quantity(NamedTuple):
    value: Fraction
    unit: str  # as written, or ""

    def answers(self, reference: "Quantity", question: str) -> bool:
        """Whether it is the same number, and of the same unit if both have one."""
        if self.unit and reference.unit:
            is_same = _name(self.unit) == _name(reference.unit) or _measure(self.unit) == _measure(reference.unit) != ""
            return is_same and _close(self.value, reference.value)
        implied = ("", *_SIGNS.values(), *map(_name, words(question)))
        shares = [each.value / 100 if _name(each.unit) == "percent" else each.value for each in (self, reference)]
        is_unit = _name(reference.unit) in implied or bool(_measure(reference.unit))  # 3 is not "3 Musketeers"
        return is_unit and (_close(self.value, reference.value) or _close(*shares))


def in_iso(moment: re.Match[str]) -> str:
    """A date or a time in ISO 8601. A date with no year gets the year 4."""
    try:
        parsed = dateutil.parser.parse(moment[0], default=datetime(4, 1, 1))
    except ValueError:
        return moment[0]
    return str(parsed.date() if moment["date"] else parsed.time())


def rounded_places(value: Fraction) -> int:
    """The decimal places of a value that is precise enough to stand for a longer one, as 3.14 is; otherwise 0."""
    places = next((places for places in range(20) if 10**places % value.denominator == 0), 0)
    return places if places >= 2 and abs(value) * 10**places >= 100 else 0


def _close(a: Fraction, b: Fraction) -> bool:
    """Equal, or one rounds the other. One more digit is no proof of rounding: 3.11 and 3.114 may be versions."""
    return a == b or any(
        (places := rounded_places(short)) and abs(a - b) * 2 * 10**places <= 1 and round(long, places + 1) != long
        for short, long in ((a, b), (b, a))
    )


def read_quantity(text: str) -> Quantity | None:
    """The text as a number with perhaps a unit, if it is nothing more. 120/80 is a pair, since it is not 3/2."""
    found = _NUMBER.fullmatch(in_digits(re.sub(r"(?<=\d) \([a-z ]+\)$", "", text)))
    pair = found and found["divisor"] and math.gcd(int(re.sub(r"\D", "", found["digits"])), int(found["divisor"])) > 1
    return _quantity(found) if found and not pair else None


def stated_quantity(answer: str, question: str) -> Quantity | None:
    """The one number in a sentence, passing over those that only repeat the question's."""
    text = re.sub(r"\b([12]\d{3})-\d\d-\d\d\b", r"\1", answer)  # a date gives its year
    text = text if re.search(r"\d", text) else in_digits(text)  # beside digits, "one" is seldom the answer
    said = {number: (read := _quantity(number)) and read.value for number in _NUMBER.finditer(text)}
    given = {each and each.value for each in map(_quantity, _NUMBER.finditer(in_digits(question)))}
    new = {number: value for number, value in said.items() if value not in given} or said
    is_settled = len(set(new.values())) == 1 and all(_stands_alone(number, question.lower()) for number in new)
    return _quantity([*new][-1]) if is_settled else None


def _stands_alone(number: re.Match[str], question: str) -> bool:
    """Whether nothing around a number changes it, and what leads up to it is known, or is an English clause."""
    before, after = number.string[: number.start()], number.string[number.end() :]
    lead, asked = words(before), words(question)
    masked = f"{before}# {(number['unit'] or '').partition('^')[0]}{after}".replace("#  ", "# ")
    known = not lead or lead[-1].lower() in _HARMLESS.union(asked) or re.search(rf"(?i)(?:[:.]|\b{_MONTH}) ?$", before)
    is_english = not {"the", "is", "how", "what", "he", "she", "they"}.isdisjoint(map(str.lower, lead + asked))
    return bool(known or (len(lead) > 1 and lead[-1].islower() and is_english)) and not _QUALIFIED.search(masked)


def _quantity(found: re.Match[str]) -> Quantity | None:
    digits = re.sub("[, ]", "", found["digits"]) if found["grouped"] else found["digits"].replace(",", ".")
    suffixed = not found["gap"] and re.fullmatch(r"\w+" if found["currency"] else "[abknxyzBKM]", found["unit"] or "")
    if re.match(r"0\d", digits) or suffixed or len(found[0]) > 200:  # 007 is a code, 5x algebra, and 5k not 5
        return None
    value = Fraction(digits) / int(found["divisor"] or 1) + int(found["whole"] or 0)
    value *= Fraction(10) ** int(found["power"] or 0) * _SCALES.get((found["scale"] or "").lower(), 1)
    unit = (found["currency"] or found["unit"] or "").strip() + found["rate"].replace(" per ", "/")
    return Quantity(-value if found["minus"] or found["late_minus"] else value, unit)


def _name(unit: str) -> str:
    return _SIGNS.get(unit.lower()) or re.sub(r"[A-Za-z]{4,}", lambda word: word[0].lower().removesuffix("s"), unit)


@lru_cache(maxsize=4096)
def _measure(unit: str) -> str:
    """A unit's full name, or "" if Pint does not know it."""
    unit = re.sub(r"(?:degrees? |°)([CFcf])\w*", lambda scale: f"°{scale[1].upper()}", unit)
    unit, registry = re.sub(r"[A-Za-z]{5,}", lambda word: word[0].lower(), unit), _registry()
    with suppress(Exception):  # Pint evaluates the text, and lets out errors of many kinds
        return str(registry.Unit(unit)).replace("_per_", " / ")
    return ""
