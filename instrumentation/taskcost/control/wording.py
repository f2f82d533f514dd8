"""Tells a paraphrase from a near miss by its words.

An embedding cannot: it puts "order 1042" nearer to "order 1043", and "Monday" nearer to "Tuesday", than it puts most
paraphrases to each other. The tables are English. In another language every word counts, which errs towards a miss.
"""

import re

# A number or name with its inner punctuation and sign, or one symbol. Marks that only end a clause are left out.
_TOKEN = re.compile(r"(?<!\w)[-+.]?\w+(?:[-.,:/@']\w+)*|[^\w\s.,;:?!'\"]|(?<=\d)!|!(?=[^\s!?])")
_CONTRACTIONS = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in [
        ("[\u2018\u2019]", "'"),
        (r"\b(?:can'?t|cannot)\b", "can not"),
        (r"\bwon'?t\b", "will not"),
        (r"\b(do|does|did|is|are|was|were|has|have|had|should|could|would|must)n'?t\b", r"\1 not"),
        (r"\b(what|where|when|who|how|it|that|there)'s\b", r"\1 is"),
        (r"\bi'd like\b", "i would like"),
    ]
]
_PHRASES = [
    (re.compile(rf"\b(?:{pattern})\b"), replacement)
    for pattern, replacement in [
        (r"(?:(?:can|could|would) you (?:please )?)?(?:tell|show) me(?: about)?|i (?:want|would like) to know", ""),
        (r"what (?:is|are) the (?:steps|way|procedure|process) (?:to|for)|how (?:can|could|to)", "how"),
        (r"is it possible (?:for me )?to|is there a way to|am i able to", "can"),
        (r"how much (?:does|do) (.{1,200}) cost$|how much (?:is|are) (.{1,200})$", r"price of \1\2"),
        # Only where they open a question: "what does a router do" is not "what is a router".
        (r"what (?:is|are|do|does)", ""),
        (r"(how|where|when|why|who) (?:is|are|am|do|does)", r"\1"),
    ]
]
_FILLERS = {"a", "an", "the", "please", "kindly", "hi", "hello", "thanks", "i"}
_OWNERS = {"my", "your", "our", "his", "her", "their", "its"}
_NEGATIONS = {"no", "not", "never", "none", "nobody", "nothing", "neither", "nor", "without", "except", "unless", "non"}
_SYNONYMS = {"purchase": "buy", "cost": "price", "modify": "change", "parcel": "package", "e-mail": "email"}


def _words(text: str) -> list[str]:
    for pattern, replacement in _CONTRACTIONS:
        text = pattern.sub(replacement, text)
    words = _TOKEN.findall(text)
    # Case is kept where it may carry meaning, as in "US", "aB3" and "plan A".
    return [
        word.lower() if word.istitle() and word.isalpha() and (word != "A" or not place) else word
        for place, word in enumerate(words)
    ]


def particulars(text: str) -> list[str]:
    """The numbers, identifiers and negations, in order."""
    return [
        "not" if word.lower() in _NEGATIONS else word
        for word in _words(text)
        if word.lower() in _NEGATIONS or re.search(r"[\d@_/]", word)
    ]


def gist(text: str) -> list[str]:
    """The words that carry meaning, in order, without those that only shape the question."""
    plain = " ".join(_words(text))
    for pattern, replacement in _PHRASES:
        plain = pattern.sub(replacement, plain)
    words = [_SYNONYMS.get(word, word) for word in plain.split() if word not in _FILLERS and word not in _OWNERS]
    if words[1:2] == ["of"] and words.count("of") == 1:  # "status of order 7" is "order 7 status"
        return [*words[2:], words[0]]
    return words


def same_owners(first: str, second: str) -> bool:
    """Whether both ask about the same person's things: "my address" may be "the address", never "your address"."""
    owners = [[word for word in _words(text) if word in _OWNERS] for text in (first, second)]
    return not all(owners) or owners[0] == owners[1]
