"""Numbers in text: reading them, and finding the one that an answer settles on."""

import re
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from rlpr_lite.evaluation.wording import MONTHS

_SMALL = (
    "zero|one|two|three|four|five|six|seven|eight|nine|ten|"
    "eleven|twelve|thirteen|fourteen|fifteen|sixteen|seventeen|eighteen|nineteen"
)
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
_SPELLED = re.compile(rf"\b(?:({_TENS})(?:[- ]({_SMALL}))?|({_SMALL}))\b")
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "万": 10**4}
_UNIT_NAMES = (
    "%/percent °/degree $/dollar/usd €/euro £/gbp cent mm/millimeter/millimetre cm/centimeter/centimetre "
    "m/meter/metre km/kilometer/kilometre inch/inche ft/foot/feet yard mi/mile mg/milligram g/gram "
    "kg/kilogram lb/pound oz/ounce ml/milliliter/millilitre l/liter/litre mph s/sec/second min/minute "
    "h/hr/hour day week month year"
)
_UNITS = {name: names.split("/")[0] for names in _UNIT_NAMES.split() for name in names.split("/")}
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_NUMBER = re.compile(
    r"(?<![a-z\d^])(?<![a-z]-)(?P<minus>-|minus |negative )?(?P<currency>[$€£¥] ?)?(?P<late_minus>-)?"
    rf"(?:(?P<whole>\d+) (?=\d+/\d))?(?P<digits>{_DIGITS})(?: ?/ ?(?P<divisor>(?=[0.]*[1-9])(?:{_DIGITS})))?"
    r"(?:(?:e| ?(?:[x×*]|\\times|\\cdot) ?10\^\{?)(?P<exponent>[-+]?\d{1,3})(?!\d)\}?)?(?:st|nd|rd|th)?"
    rf"(?: ?(?P<scale>{'|'.join(_SCALES)}))?(?:(?P<gap>[ -]?)(?P<unit>[%°]|[^\W\d_]+)(?:\^\d)?)?"
)
_CALCULATION = re.compile(r"[\\^√π<>≤≥]|\d!\S|\b(?:pi|sqrt|squared|cubed|half|thirds?|plus|times)\b")
_ONLY_A_JOINT = re.compile(r"(?:[\W\d]|and|to|x|和)*")


@dataclass(frozen=True)
class Quantity:
    value: Fraction
    unit: str  # a known unit's short name, or else the word after the number, or ""

    @property
    def has_known_unit(self) -> bool:
        return self.unit in _UNITS

    def equals(self, other: "Quantity") -> bool:
        if self.has_known_unit and other.has_known_unit:
            return self.unit == other.unit and _close(self.value, other.value)
        shares = [each.value / 100 if each.unit == "%" else each.value for each in (self, other)]
        return _close(self.value, other.value) or _close(*shares)


def rounded_places(value: Fraction) -> int | None:
    """The decimal places of a value that is precise enough to stand for a longer one, as 3.14 is."""
    places = next((places for places in range(20) if round(value, places) == value), 0)
    return places if places >= 2 and abs(value) * 10**places >= 100 else None


def _close(a: Fraction, b: Fraction) -> bool:
    return a == b or any(
        (places := rounded_places(short)) and abs(long - short) * 2 * 10**places <= 1
        for short, long in ((a, b), (b, a))
    )


def read_quantity(text: str) -> Quantity | None:
    """The text as a number with perhaps a unit, if it is nothing more."""
    found = _NUMBER.fullmatch(_in_digits(text))
    return _quantity(found) if found else None


def stated_quantity(answer: str, question: str) -> Quantity | None:
    """The one number in a sentence, passing over those that only repeat the question's."""
    text = _in_digits(answer)
    text = re.sub(rf"\b(?:\d\d? (?:{MONTHS})|(?:{MONTHS}) \d\d?),? (?=\d{{4}}\b)", "", text)  # a date's year
    found = list(_NUMBER.finditer(text))
    stated = [_quantity(each) for each in found]
    values = [None if each is None else each.value for each in stated]
    candidates = set(values)
    if len(candidates) > 1:
        given = map(_quantity, _NUMBER.finditer(question.casefold()))
        candidates -= {each.value for each in given if each}
    if len(candidates) != 1 or _CALCULATION.search(_NUMBER.sub(_without_digits, text)):
        return None
    for index, (left, right) in enumerate(pairwise(found)):
        joined = _ONLY_A_JOINT.fullmatch(text[left.end("digits") : right.start("digits")])
        if joined and candidates.intersection(values[index : index + 2]):
            return None  # it is part of a list, a range or a sum
    return stated[values.index(candidates.pop())]


def _without_digits(found: re.Match[str]) -> str:
    return f"0 {'' if found['unit'] == 'times' else found['unit'] or ''}"  # "5 times" is a count


def _in_digits(text: str) -> str:
    """Lower case, with number words as digits unless there are digits: "one" is often no number."""

    def value(found: re.Match[str]) -> str:
        tens = 10 * (_TENS.split("|").index(found[1]) + 2) if found[1] else 0
        return str(tens + _SMALL.split("|").index(found[2] or found[3] or "zero"))

    text = text.casefold()
    return text if re.search(r"\d", text) else _SPELLED.sub(value, text)


def _quantity(found: re.Match[str]) -> Quantity | None:
    word = found["unit"] or ""
    word = word.removesuffix("s") if len(word) > 2 else word
    is_algebra = word.isascii() and word and not found["gap"] and word not in _UNITS  # as in 2x
    if is_algebra or re.fullmatch(MONTHS, word) or len(found[0]) > 200:
        return None
    value = Fraction(found["digits"].replace(",", "")) / Fraction((found["divisor"] or "1").replace(",", ""))
    value += int(found["whole"] or 0)
    value *= Fraction(10) ** int(found["exponent"] or 0) * _SCALES.get(found["scale"], 1)
    unit = (found["currency"] or "").strip() or _UNITS.get(word, word)
    return Quantity(-value if found["minus"] or found["late_minus"] else value, unit)
