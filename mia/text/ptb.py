"""The COCO toolkit's tokens without Java: Stanford's PTB tokeniser (CoreNLP 3.4.1), lower-cased, without punctuation.

At each place the longest match wins, and the earlier rule breaks a tie. A rule's `ahead` counts towards its length
but is left for the next token. Patterns see a caption's *shape*, in which one character stands for every letter or
mark outside ASCII, and another for every such digit.
"""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

OTHER_LETTER, OTHER_DIGIT = "é", "٠"
END = "\n"


class Rule(NamedTuple):
    """Group 1 of `pattern` is the token. `becomes` replaces it, and `respell` is applied to it, where given."""

    pattern: re.Pattern[str]
    becomes: str | None
    respell: dict[str, str]


def _rule(token: str, ahead: str = "", *, becomes: str | None = None, respell: dict[str, str] | None = None) -> Rule:
    return Rule(re.compile(f"({token})(?:{ahead})"), becomes, respell or {})


def _any_of(words: str) -> str:
    """Any of `words`, longest first, in any case; but a capital in `words` must be a capital in the text."""
    longest_first = sorted(words.split(), key=len, reverse=True)
    spelled = (re.sub("[A-Z]", r"(?-i:\g<0>)", re.escape(word)) for word in longest_first)
    return f"(?i:{'|'.join(spelled)})"


_LETTER = f"[A-Za-z{OTHER_LETTER}]"
_DIGIT = f"[0-9{OTHER_DIGIT}]"
_ALNUM = f"[A-Za-z0-9{OTHER_LETTER}{OTHER_DIGIT}]"
_APOSTROPHE = "(?:['’\x92]|&apos;)"
_LOOSE_APOSTROPHE = "(?:['’\x92`‘\x91‛]|&apos;)"

_SYLLABLE = f"(?:{_LETTER}|&[aeiouAEIOU](?:acute|grave|uml);)(?:{_ALNUM}|\xad|&[aeiouAEIOU](?:acute|grave|uml);)*"
_WORD = f"{_SYLLABLE}(?:[.!?]{_SYLLABLE})*"
_ELIDED = f"(?:[dDoOlL]{_LOOSE_APOSTROPHE}{_ALNUM})?{_ALNUM}+"
_COMPOUND = f"{_ELIDED}(?:[-_֊‐‑]{_ELIDED})*"
_ACRONYM = r"[A-Za-z](?:\.[A-Za-z])+"
_HYPHENATED = rf"[A-Za-z0-9][A-Za-z0-9.,\xad]*(?:-(?:{_ACRONYM}\.|[A-Za-z0-9\xad]+))+"
_SLASH_PART = "[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
_COMPANY = "[A-Z]+(?:(?:&amp;|[+&])[A-Z]+)+"
_CLITIC = f"{_APOSTROPHE}(?i:[msd]|re|ve|ll)"
_NOT = f"[nN]{_LOOSE_APOSTROPHE}[tT]"
_RUN_TOGETHER = "(?i:can(?=not)|gon(?=na)|wan(?=na)|got(?=ta)|lem(?=me)|gim(?=me))"

_NAME = "[A-Za-z][A-Za-z0-9_:.-]*"
_TAG = rf"""<(?:[!?][A-Za-z-][^>]*|{_NAME}(?: +{_NAME}(?: *= *(?:'[^']*'|"[^"]*"))?)* */?|/{_NAME}) *>"""
_URL_PATH = r"""[^ "<>|()]+[^ "<>|.!?(){},-]"""
_HOST = r"""(?i:www)\.(?:[^ "<>|.!?(){},]+\.)+[a-zA-Z]{2,4}"""
_BARE_HOST = r"""(?:[^ "`'<>|.!?(){},-_$]+\.)+(?i:com|net|org|edu)"""
_MAILBOX = r"""[^ "<>|(){}.]+"""
_FILE_TYPES = _any_of(
    "bat bmp c class cgi cpp dll doc docx exe gif gz h htm html jar java jpeg jpg mov mp3 pdf php pl png ppt ps py sql "
    "tar txt wav x xml zip"
)

# These keep their full stop even when a letter follows it at once: "inc.a" is two tokens.
_CLOSING_ABBREVIATION = "[Pp]{1,2}[Tt][ye][Ss]?|" + _any_of(
    "jan feb mar apr jun jul aug sep sept oct nov dec mon tue tues wed thu thurs fri "
    "ala ariz Az Ark calif colo conn ct dak Del fla ga Ill ind kan kans ky La Mass md mich minn Miss mo mont neb nev "
    "okla Ore Pa penn tenn Tex va vt Wash wis wisc wyo "
    "inc co cos corp ltd plc rt bancorp bhd assn univ intl sys "
    "tel est ext sq jr sr bros ed.d ph.d blvd rd esq etc al seq bldg"
)
_OPENING_ABBREVIATION = "[Mm][ft][Gg]|" + _any_of(
    "mr mrs ms Miss dr drs prof profs sen sens rep reps atty attys lt col gen messrs gov govs adm rev maj sgt cpl pvt "
    "capt st ste ave pres lieut hon brig cmdr comdr pfc spc supt supts det mt ft adj adv asst assoc ens insp mlle mme "
    "msgr sfc invt elec natl dept vs alex wm jos cie a.k.a cf treas ph"
)
_NUMBERING_ABBREVIATION = _any_of("ca fig figs prop no nos art bldg pp op")
_SENTENCE_OPENERS = _any_of(
    "A About According Additionally After An As At But Earlier He Her Here However If In It Last Many More Mr. Ms. Now "
    "Once One Other Our She Since So Some Such That The Their Then There These They This We When While What Yet You"
)
_WORDS_WITH_APOSTROPHES = (
    f"{_APOSTROPHE}(?i:n{_APOSTROPHE}?|em|till?|cause|[2-9]0s)",
    f"(?i:dunkin|somethin|ol|[ldj]){_APOSTROPHE}",
    f"[A-HJ-XZn]{_LOOSE_APOSTROPHE}{_LETTER}{{2,}}",
    f"{_LETTER}+[aeiouyAEIOUY]{_LOOSE_APOSTROPHE}[aeiouA-Z]{_LETTER}*",
    f"(?i:o{_LOOSE_APOSTROPHE}o)",
    _any_of("cont'd. nor'easter c'mon e'er s'mores ev'ry li'l nat'l"),
)
_SYMBOLS = (
    "+%&~^|\\\\¦§¨©¬®¯°-³´-º×÷·־׀׃׆׳״\u0600-\u0603؆-؊،؛؞؟٪٭\u0703-\u070d߶-߸।॥๏᾽‖‗†-‣‰-‸※‾-⁂⁄⁺-⁾₊-₎℀-⅏←-⯿、。々-〆〒・"
    "！-／：-＠［-｀｛-･\u037e\u0387\u0589\u06d4\u0700-\u0702\u07fa¡¿؋฿₤￠￡￥￦¥"
)

_APOSTROPHES = {"&apos;": "'", "’": "'", "\x92": "'", "‘": "`", "\x91": "`", "‛": "`"}
_QUOTES = _APOSTROPHES | {"“": "``", "\x93": "``", "«": "``", "”": "''", "\x94": "''", "»": "''", "‹": "`", "›": "'"}
_ROUND_BRACKETS = {"(": "-lrb-", ")": "-rrb-"}
_BRACKETS = _ROUND_BRACKETS | {"[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_FRACTIONS = {"¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"}
_CURRENCIES = {"¢": "cents", "£": "#", "€": "$", "¤": "$", "\x80": "$", "₠": "$"}
_NO_SOFT_HYPHEN = {"\xad": ""}

_ABBREVIATION = f"{_CLOSING_ABBREVIATION}|{_OPENING_ABBREVIATION}|{_NUMBERING_ABBREVIATION}|[A-Za-z]"

# A short cut: nearly every token is one of these, and no rule would read it otherwise.
_PLAIN_TOKEN = re.compile(rf"(?!{_RUN_TOGETHER}|(?:{_ABBREVIATION})\.)[A-Za-z]+(?=[.,]? )|[.,](?= (?!\.))")

_RULES = (
    _rule(r"(?i:c\+\+|[cf]#)"),
    _rule(_RUN_TOGETHER, "(?i:not|na|ta|me)"),
    _rule("'[tT]", "(?i:is|was)"),
    _rule(_TAG),
    _rule("&(?i:md|mdash|ndash);|[\x96\x97–—―]", becomes="--"),
    _rule("(?i:&amp;)", becomes="&"),
    _rule("&(?i:ht|tl|ur|lr|qc|ql|qr|odq|cdq|#[0-9]+);"),
    _rule(_WORD, _CLITIC, respell=_NO_SOFT_HYPHEN),
    _rule("[A-Za-z\xad]*[A-MO-Za-mo-z]\xad*", _NOT, respell=_NO_SOFT_HYPHEN),
    _rule(_WORD, respell=_NO_SOFT_HYPHEN),
    *map(_rule, _WORDS_WITH_APOSTROPHES),
    _rule(f"[yY]{_APOSTROPHE}", _LETTER),
    _rule(r"""(?i:https?)://[^ "<>|(){}]+[^ "<>|.!?(){},-]"""),
    _rule(f"{_HOST}(?:/{_URL_PATH})?"),
    _rule(f"{_BARE_HOST}(?:/{_URL_PATH})?"),
    _rule(rf"""(?:<|&lt;)?[a-zA-Z0-9][^ "<>|(){{}}]*@(?:{_MAILBOX}\.)*{_MAILBOX}>?"""),
    _rule(f"@[a-zA-Z_][a-zA-Z_0-9]*|#{_LETTER}+"),
    _rule(_CLITIC, "[^A-Za-z]", respell=_APOSTROPHES),
    _rule(_NOT, "[^A-Za-z]", respell=_APOSTROPHES),
    _rule(f"{_DIGIT}{{1,2}}[-/]{_DIGIT}{{1,2}}[-/]{_DIGIT}{{2,4}}"),
    _rule(f"[-+]?(?:{_DIGIT}*(?:[.:,\xad٫٬]{_DIGIT}+)+|{_DIGIT}+)", respell=_NO_SOFT_HYPHEN),
    _rule("[⁺⁻₊₋]?(?:[⁰¹²³⁴-⁹]+|[₀-₉]+)"),
    _rule(rf"(?:{_DIGIT}{{1,4}}[- ])?{_DIGIT}{{1,4}}(?:\\?/|⁄){_DIGIT}{{1,4}}"),
    _rule("[¼-¾⅓-⅞]", respell=_FRACTIONS),
    _rule(_any_of("-lrb- -rrb- -lsb- -rsb- -lcb- -rcb- c.d.s pro- anti- s&p-500 s&ls cap'n c'est")),
    _rule(f"{_APOSTROPHE}[0-9][0-9]", " "),
    _rule(rf"{_SLASH_PART}(?:\\?/{_SLASH_PART}){{1,2}}"),
    _rule(r"[A-Z]*\$|#"),
    _rule("[¢£€¤\x80₠]", respell=_CURRENCIES),
    # An initial loses its stop where a sentence ends. The toolkit looks into the next caption to tell; we never do.
    _rule("[A-Za-z]", rf"\. +(?:{_SENTENCE_OPENERS}|{_TAG}|{END}) "),
    _rule(rf"(?:{_CLOSING_ABBREVIATION})\.", ".{0,2}"),
    _rule(rf"(?:{_ACRONYM}|{_OPENING_ABBREVIATION})\.|[A-Za-z]\."),
    _rule(rf"{_NUMBERING_ABBREVIATION}\.", f" ?{_DIGIT}"),
    _rule(rf"{_ALNUM}+(?:\.{_ALNUM}+)*\.{_FILE_TYPES}", "[ .?!,]"),
    *(_rule(rf"{word}\.", "[,;:、]") for word in (_WORD, _COMPOUND, _HYPHENATED, _COMPANY)),
    _rule(
        r"(?:\([0-9]{2,3}\) ?|(?:\+\+?)?(?:[0-9]{2,4}[- ])?[0-9]{2,4}[- ])[0-9]{3,4}[- ]?[0-9]{3,5}",
        respell=_ROUND_BRACKETS,
    ),
    _rule(r"(?:(?:\+\+?)?[0-9]{2,4}\.)?[0-9]{2,4}\.[0-9]{3,4}\.[0-9]{3,5}"),
    _rule('"|&quot;', becomes="''"),
    _rule("<|(?i:&lt;)", becomes="<"),
    _rule(">|(?i:&gt;)", becomes=">"),
    _rule(r"[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]]", "[^A-Za-z0-9]", respell=_ROUND_BRACKETS),
    _rule(r"[-^x=~<>']_[-^x=~<>']|\([-^x=~<>'][_.]?[-^x=~<>']\)|\([\^x=~<>']-[\^x=~<>'`]\)", respell=_ROUND_BRACKETS),
    _rule(r"[()\[\]{}]", respell=_BRACKETS),
    _rule("-{5,}"),
    _rule("-{1,4}", becomes="--"),
    _rule(r"\.{3,5}|(?:\. ){2,4}\.|[…\x85]", becomes="..."),
    _rule(r"@+|#+|_+|\*+|(?:\\\*){1,3}|[?!]+|<<|>>|[,;:.=/]"),
    _rule(_HYPHENATED, respell=_NO_SOFT_HYPHEN),
    _rule(_COMPOUND),
    _rule(_COMPANY, respell={"&amp;": "&"}),
    _rule("'", "[A-Za-z][^ ]", becomes="`"),
    _rule(_CLITIC, respell=_APOSTROPHES),
    _rule(_NOT, respell=_APOSTROPHES),
    _rule("''|[`‘-‟\x91-\x94‹›«»]{1,2}|&apos;|'", respell=_QUOTES),
    _rule("(?i:&nbsp;)", becomes=""),
    _rule(f"[{_SYMBOLS}]"),
)

# The toolkit lists its brackets in capitals and compares them with lower-cased tokens, so `-lrb-` stays.
_PUNCTUATION = frozenset(["", "''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"])
# "1 1/2", "(555) 123-4567", "No. 5", "B. The", a last "B." and "<a b>": the only places where rules look past a blank.
_LOOKS_PAST_A_BLANK = re.compile(r"[\d).<](?:\s+[\d.A-Z]|(?<=<)|(?<=\.)(?<![A-Za-z]{2}\.)(?<!\s\.)\s*$)")
# No rule looks further than this, which keeps the time linear in a caption's length.
LONGEST_TOKEN = 200
_BRACKET_NAME = re.compile("-l[rsc]b- ?| ?-r[rsc]b-", re.IGNORECASE | re.ASCII)
BRACKET_NAMED = {name: bracket for bracket, name in _BRACKETS.items()}


def tokenize(text: str) -> list[str]:
    """`A man's T-shirt (red).` gives `a`, `man`, `'s`, `t-shirt`, `-lrb-`, `red`, `-rrb-`.

    Line breaks are blanks like any other. A token that spans a blank, such as `1 1/2`, holds a no-break space.
    """
    if _LOOKS_PAST_A_BLANK.search(text):
        return list(_scan(re.sub(r"\s", " ", text) + " " + END))
    tokens: list[str] = []
    for word in text.split():
        tokens += _scan_word(word)
    return tokens


def with_brackets(text: str) -> str:
    """`a robin -lrb- male -rrb-` gives `a robin (male)`, with blanks inside only where the tokens would change."""
    spaced, count = _BRACKET_NAME.subn(lambda name: name[0].replace(name[0].strip(), _bracket(name)), text)
    if not count:
        return text
    tight = _BRACKET_NAME.sub(_bracket, text)
    return tight if tokenize(tight) == tokenize(spaced) else spaced


def _bracket(name: re.Match[str]) -> str:
    return BRACKET_NAMED[name[0].strip().lower()]


def _scan(text: str) -> tuple[str, ...]:
    text += " "
    shape = text if text.isascii() else "".join(map(_shape_of, text))
    tokens, start = [], 0
    while start < len(text):
        token, start = _token_at(text, shape, start)
        if token not in _PUNCTUATION:
            tokens.append(token)
    return tuple(tokens)


_scan_word = lru_cache(maxsize=1 << 17)(_scan)


def _token_at(text: str, shape: str, start: int) -> tuple[str, int]:
    """The token that begins at `start`, empty where none does, and the place after it."""
    if text[start] == " ":
        return "", start + 1
    if plain := _PLAIN_TOKEN.match(shape, start, start + LONGEST_TOKEN):
        return plain[0].lower(), plain.end()
    best, reach, end = None, start, start + 1
    for rule in _RULES:
        match = rule.pattern.match(shape, start, start + LONGEST_TOKEN)
        if match and match.end() > reach:
            best, reach, end = rule, match.end(), match.end(1)
    if best is None:
        return "", end
    token = text[start:end] if best.becomes is None else best.becomes
    for old, new in best.respell.items():
        token = token.replace(old, new)
    return token.lower().replace(" ", "\xa0"), end


def _shape_of(character: str) -> str:
    if character.isascii():
        return character
    category = unicodedata.category(character)
    # Variation selectors are marks, but belong to the emoji before them.
    if category[0] == "L" or (category in ("Mn", "Mc") and not "\ufe00" <= character <= "\ufe0f"):
        return OTHER_LETTER
    return OTHER_DIGIT if category == "Nd" else character
