"""Sentence boundaries in any script: sentencex proposes them, and the ambiguous ones are dropped.

A missed boundary only gives the model two sentences at once, whereas a false one gives it two fragments.
"""

import unicodedata

import regex
import sentencex

# On NTREX, these languages' lines would be split at least 6 percentage points more often than their English
# source's. So only a paragraph is split, which a sentence-level model would otherwise truncate.
PARAGRAPH_ONLY_LANGUAGES = {"cs", "kk", "kn", "ko", "ml", "mn", "my", "sv", "yo"}
MIN_PARAGRAPH_CHARACTERS = 400
FLAGS = regex.VERBOSE | regex.VERSION1
# sentencex lacks some of these full stops, so it sees them all as U+3002, which it accepts in any language.
SCRIPT_FULL_STOP = regex.compile(
    r"""[\u0589\u06d4\u0964\u0965\u104b\u1362\u17d4\u17d5]  # Armenian, Urdu, Indic, Burmese, Ethiopic, Khmer
    | (?<=\p{Ethiopic}\W{0,2}[\u1361:])[\u1361:]  # doubled, these are typed for U+1362
    | (?<=\p{Armenian}\W?):  # typed for U+0589
    | (?<!\b(?:དང|ཅིང|ཞིང|ཤིང|ཏེ|སྟེ|དེ|ནས|ལ|ནི|མོད|ཀྱང|ཡང)་?)[།༎]  # after these particles, a shad is a comma
    | (?<=[ཀག])\ (?=\p{Tibetan})  # after these letters, a space stands for the shad
    """,
    FLAGS,
)
# Matched backwards from a proposed boundary.
SENTENCE_END = regex.compile(
    r"""(?P<word>[\w.$€£]*)\s?
    (?P<terminator>[[\p{STerm};\u037e]--[\u104a\u2024]]+)  # with Greek's `?`; no Burmese or Armenian comma
    \s?(?P<closers>[\p{Pe}\p{Pf}\p{Pi}"']*)\s*
    """,
    FLAGS | regex.REVERSE,
)
# Georgian's letters are lower case in Unicode, but it has no capitals at the start of a sentence.
CONTINUATION = regex.compile(r"[\s\p{Pd}]*[[\p{Ll}--\p{Georgian}]\p{Pe}\p{Term}]", FLAGS)
CASELESS_LETTER = regex.compile(r"\s*[\p{Lo}\p{Georgian}]")
# Matched against the NFD form of the word before a period.
ABBREVIATION = regex.compile(
    r"""\d{1,3} | [IVX]+  # an ordinal
    | .*\..*  # `z.B`, or a date
    | (?!\p{Hangul}|છે)\X  # an initial, but not a Korean syllable or Gujarati's copula
    | [\p{Latin}--[\p{Lu}aeiouyæøœəɛɔ\u0131]]+  # a lower-case word without a vowel, such as `frk`
    | [\p{Cyrillic}--[\p{Lu}\u0430\u0435\u0438\u043e\u0443\u044b\u044d-\u044f\u0456]]+
    | \p{L}{0,2}(?:\p{Lu}\p{Ll}{1,2} | \p{Lu}[b-df-hj-np-tv-xz]+)  # a title: `Dr`, and Zulu's `uNksz`
    | Prof | திரு | திருமதி | மிஸ் | మిస్ | श्रीमती
    """,
    FLAGS,
)


def find_boundaries(line: str, language_code: str) -> list[int]:
    """Returns the index at which each sentence after the first starts."""
    if language_code in PARAGRAPH_ONLY_LANGUAGES and len(line) < MIN_PARAGRAPH_CHARACTERS:
        return []
    normalized = SCRIPT_FULL_STOP.sub("。", line)
    proposed = (span["end_index"] for span in sentencex.get_sentence_boundaries(language_code, normalized))
    return [index for index in proposed if index < len(line) and _is_boundary(normalized, index)]


def _is_boundary(line: str, index: int) -> bool:
    if not (end := SENTENCE_END.match(line, 0, index)) or CONTINUATION.match(line, index):
        return False
    if end["closers"] and CASELESS_LETTER.match(line, index):
        return False  # no capital tells a new sentence from the `she said` after a quotation
    if not end["terminator"].endswith("."):
        return True
    if end["terminator"] != "." or not line[index - 1].isspace():
        return False  # an ellipsis, or a period inside a word
    if "。" in line and CASELESS_LETTER.match(end["word"]):
        return False  # where the script has its own full stop, a period marks an abbreviation
    return not ABBREVIATION.fullmatch(unicodedata.normalize("NFD", end["word"]))
