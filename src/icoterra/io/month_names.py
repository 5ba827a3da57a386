"""Month numbers and names. Babel supplies the names in languages other than English."""

import calendar
import re
import unicodedata
from collections.abc import Iterable
from functools import cache

from icoterra.errors import InputError

MONTHS = tuple(calendar.month_name[1:])
_LANGUAGES = "ar bg ca cs da de de_AT el es et fi fr hr hu id is it ja ko lt lv nb nl pl pt ro ru sk sl sv tr uk zh"
_MIN_ABBREVIATION_LENGTH = 3
_MIN_MONTH_COUNT = 6  # distinct months that identify a language; single words such as "Max" or "Set" do not
_MAX_WORD_COUNT = 64  # distinct words; more cannot be month names


def parse_month(text: str) -> int:
    """Return 1 to 12 for a month's number or English name, and 0 for any other `text`."""
    text = text.lower().rstrip(".")
    if re.fullmatch(r"(0?[1-9]|1[0-2])([.,]0+)?", text):
        return int(re.split("[.,]", text)[0])
    if len(text) < _MIN_ABBREVIATION_LENGTH:
        return 0
    return next((number for number, name in enumerate(MONTHS, 1) if name.lower().startswith(text)), 0)


def parse_months(texts: Iterable[str]) -> dict[str, int]:
    """Map each of `texts` to its month from 1 to 12, or to 0. All names are read in the one language that fits best."""
    english_months = {text: parse_month(text) for text in texts}
    words = [text for text in english_months if re.fullmatch(r"[^\W\d_]+\.?|\d\d? ?[月월]", text)]
    if _count_months(english_months) == len(MONTHS) or not _MIN_MONTH_COUNT <= len(words) <= _MAX_WORD_COUNT:
        return english_months
    months_by_language = [{word: _match_month(word, language) for word in words} for language in _LANGUAGES.split()]
    best_months = max(months_by_language, key=_count_months)
    if _count_months(best_months) <= max(_count_months(english_months), _MIN_MONTH_COUNT - 1):
        return english_months
    for months in months_by_language:
        ambiguous_words = [
            word for word in words if months[word] and best_months[word] and months[word] != best_months[word]
        ]
        if ambiguous_words and _count_months(months) == _count_months(best_months):
            raise InputError(f"the month {ambiguous_words[0]!r} differs between languages. Write months as 1 to 12")
    return english_months | best_months


def _count_months(months: dict[str, int]) -> int:
    return len(set(months.values()) - {0})


def _normalize_name(name: str) -> str:
    """Return `name` in lower case, without accents, spaces or punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name.casefold())))


@cache
def _load_month_names(language: str) -> dict[str, int]:
    from babel.dates import get_month_names

    return {
        _normalize_name(name): number
        for width in ("wide", "abbreviated")
        for context in ("stand-alone", "format")
        for number, name in get_month_names(width, context, language).items()
    }


def _match_month(word: str, language: str) -> int:
    """Return the one month that `word` names, starts, or contracts (as Excel's `Mrz` does), or else 0."""
    names = _load_month_names(language)
    word = _normalize_name(word)
    if word in names or len(word) < _MIN_ABBREVIATION_LENGTH:
        return names.get(word, 0)
    for pattern in (word, ".?".join(word)):
        numbers = {number for name, number in names.items() if re.match(pattern, name)}
        if len(numbers) == 1:
            return numbers.pop()
    return 0
