"""Numbers, units and dates in text: reading them, and finding the number that an answer settles on."""

import math
import re
from datetime import datetime
from fractions import Fraction
from functools import cache, lru_cache
from itertools import chain, pairwise
from typing import Any, NamedTuple

import dateutil.parser

from rlpr_lite.evaluation.wording import GLUE, in_digits, words

_MONTH = r"(?:(?:jan|febr?)(?:uary)?|mar(?:ch)?|apr(?:il)?|(?-i:May)|june?|july?|aug(?:ust)?|oct(?:ober)?"
_MONTH += r"|(?:sept?|nov|dec)(?:ember)?)\b"
_DAY = r"(?:[0-2]?\d|3[01])(?:st|nd|rd|th)?\b"
_MOMENT = re.compile(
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
    rf"(?P<ordinal>(?:st|nd|rd|th)\b)?(?: ?(?P<scale>(?i:{'|'.join(_SCALES)}))(?![a-z]))?"
    rf"(?:(?P<gap>[ -]?)(?!(?:{'|'.join(filter(str.isalpha, GLUE))}|minus|negative|per) )(?P<unit>{_FACTOR}))?"
    rf"(?P<rate>(?:(?:/| per )(?:{_FACTOR})){{0,3}})"
)
# With "#" for the number: what makes it a bound, or part of a calculation.
_QUALIFIED = re.compile(
    r"\b(?:than|least|most|up to|under|over|above|below|before|after|until|within|beyond|almost|nearly|between"
    r"|exceed\w*|(?:short|shy|excess|upwards|root|half|third|quarter) of|twice|double|plus|times) #"
    r"|# (?:and (?:over|under|above|below|up|a half)|squared|cubed|factorial|plus|hal[fv]|quarters? of|\w+illion|pi\b)"
    r"|[\\^√π<>≤≥]|\bsqrt|# [-+*/×÷]|[-+*/×÷] ?#",
    re.IGNORECASE,
)
_HARMLESS = GLUE | {"about", "approximately", "around", "exactly", "only", "just", "total", "equals", "~"}


class Quantity(NamedTuple):
    value: Fraction
    unit: str  # as written, or ""

    def answers(self, reference: "Quantity", question: str) -> bool:
        """Whether it is the same number, and of the same unit if both have one."""
        if self.unit and reference.unit:
            unit, _, period = self.unit.rpartition("/")
            is_asked = unit and re.search(rf"\b(?:per|each|every|an?) {re.escape(period)}", question)
            units = (self.unit, unit) if is_asked else (self.unit,)  # $5 is "$5 per day" if asked what a day costs
            return _close(self.value, reference.value) and any(_same_unit(each, reference.unit) for each in units)
        implied = chain(("", *_SIGNS.values()), map(_name, words(question)))
        if _name(reference.unit) not in implied and not _measure(reference.unit):
            return False  # 3 is not "3 Musketeers"
        shares = [each.value / 100 if _name(each.unit) == "percent" else each.value for each in (self, reference)]
        return _close(self.value, reference.value) or _close(*shares)


def in_iso(text: str) -> str:
    """With ISO 8601 for dates that name their month, and for times. A date with no year gets the year 4."""

    def iso(found: re.Match[str]) -> str:
        try:
            moment = dateutil.parser.parse(found[0], default=datetime(4, 1, 1))
        except ValueError:
            return found[0]
        return str(moment.date() if found["date"] else moment.time())

    return _MOMENT.sub(iso, text)


def rounded_places(value: Fraction) -> int | None:
    """The decimal places of a value that is precise enough to stand for a longer one, as 3.14 is."""
    places = next((places for places in range(20) if 10**places % value.denominator == 0), 0)
    return places if places >= 2 and abs(value) * 10**places >= 100 else None


def _close(a: Fraction, b: Fraction) -> bool:
    """Equal, or one rounds the other. One more digit is no proof of rounding: 3.11 and 3.114 may be versions."""
    for short, long in ((a, b), (b, a)):
        places = rounded_places(short)
        if places and abs(long - short) * 2 * 10**places <= 1 and round(long, places + 1) != long:
            return True
    return a == b


def read_quantity(text: str) -> Quantity | None:
    """The text as a number with perhaps a unit, if it is nothing more. 120/80 is a pair, since it is not 3/2."""
    found = _NUMBER.fullmatch(in_digits(re.sub(r"(?<=\d) \([a-z ]+\)$", "", text)))
    if not found or (found["divisor"] and math.gcd(int(re.sub(r"\D", "", found["digits"])), int(found["divisor"])) > 1):
        return None
    return _quantity(found)


def stated_quantity(answer: str, question: str) -> Quantity | None:
    """The one number in a sentence, passing over those that only repeat the question's."""
    text = re.sub(r"\b([12]\d{3})-\d\d-\d\d\b", r"\1", answer)  # a date gives its year
    text = text if re.search(r"\d", text) else in_digits(text)  # beside digits, "one" is seldom the answer
    found = list(_NUMBER.finditer(text))
    stated = {each: _quantity(each) for each in [each for each in found if not each["ordinal"]] or found}
    if len({each and each.value for each in stated.values()}) > 1:
        given = {each and each.value for each in map(_quantity, _NUMBER.finditer(in_digits(question)))}
        stated = {match: each for match, each in stated.items() if (each and each.value) not in given}
    if len({each and each.value for each in stated.values()}) != 1:
        return None
    for left, right in pairwise(found):
        between = text[left.end("digits") : right.start("digits")]
        if (left in stated or right in stated) and re.fullmatch(r"(?:[\W\d]|and|to|x|和)*", between):
            return None  # it is part of a list, a range, an address or a sum
    match, quantity = stated.popitem()
    return quantity if _stands_alone(match, question) else None


def _stands_alone(number: re.Match[str], question: str) -> bool:
    """Whether nothing around a number changes it, and what leads up to it is known, or is an English clause."""
    before, unit = number.string[: number.start()], number["unit"] or ""
    if not number["gap"] and re.fullmatch(r"\w+" if number["currency"] else "[abknxyzBKM]", unit):
        return False  # 5x is algebra, and 5k a thousand times more
    lead, asked = words(before), words(question.lower())
    if lead and f"{lead[-1].lower()} how " in question.lower():  # "Within how many days?"
        before = ""
    if _QUALIFIED.search(f"{before}# {unit.partition('^')[0]}{number.string[number.end() :]}".replace("#  ", "# ")):
        return False
    if not lead or lead[-1].lower() in _HARMLESS.union(asked) or re.search(rf"(?i)(?:[:.]|\b{_MONTH}) ?$", before):
        return True
    is_english = not {"the", "is", "how", "what", "he", "she", "they"}.isdisjoint(map(str.lower, lead + asked))
    return len(lead) > 1 and lead[-1].islower() and is_english


def _quantity(found: re.Match[str]) -> Quantity | None:
    digits = re.sub("[, ]", "", found["digits"]) if found["grouped"] else found["digits"].replace(",", ".")
    if re.match(r"0\d", digits) or len(found[0]) > 200:  # 007 is a code
        return None
    value = Fraction(digits) / int(found["divisor"] or 1) + int(found["whole"] or 0)
    value *= Fraction(10) ** int(found["power"] or 0) * _SCALES.get((found["scale"] or "").lower(), 1)
    unit = ((found["currency"] or "").strip() or found["unit"] or "") + found["rate"].replace(" per ", "/")
    return Quantity(-value if found["minus"] or found["late_minus"] else value, unit)


def _name(unit: str) -> str:
    return _SIGNS.get(unit.lower()) or re.sub(r"[A-Za-z]{4,}", lambda word: word[0].lower().removesuffix("s"), unit)


def _same_unit(a: str, b: str) -> bool:
    """By name. A rate may also go by its size, since mph is not named "mile / hour"; but a gray is no sievert."""
    if _name(a) == _name(b):
        return True
    first, second = _measure(a), _measure(b)
    return bool(first and second and (first[0] == second[0] or ("/" in a + b and first[1] == second[1])))


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()


@lru_cache(maxsize=4096)
def _measure(unit: str) -> tuple[str, str] | None:
    """A unit's full name and its size in base units, if Pint knows it."""
    unit = re.sub(r"(?:degrees? |°)([CFcf])\w*", lambda scale: f"°{scale[1].upper()}", unit)
    registry = _registry()
    try:
        one = registry.Quantity(1, re.sub(r"[A-Za-z]{5,}", lambda word: word[0].lower(), unit))
        return str(one.units), f"{one.to_root_units():.9e}"
    except Exception:  # Pint evaluates the text, and lets out errors of many kinds
        return None
