"""The closed classes of English words that the scene-graph rules refer to."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_COUNTING = "one two three four five six seven eight nine ten eleven twelve"
NUMBERS = {str(value): word for value, word in enumerate(_COUNTING.split(), start=1)}

COLOURS = _words(
    """beige black blond blonde blue bronze brown burgundy cyan gold golden gray green grey indigo ivory khaki lavender
    magenta maroon navy orange pink purple red silver tan teal turquoise violet white yellow"""
)
SHADES = _words("bright dark deep light neon pale")

ARTICLES = _words("a an the")
SINGULAR_DETERMINERS = _words("a an another each every one this")
RELATIVES = _words("that which who")
SUBORDINATORS = _words("although because if when where whereas while whilst")
# These start a clause ("as a dog watches") or a prepositional phrase ("as a pirate").
CLAUSE_OR_PREPOSITION = _words("after as before until")
NEGATIONS = _words("n't never not")
SPEAKERS = _words("i me us we you")
REFLEXIVES = _words("herself himself itself themselves")
INDEFINITE_PRONOUNS = _words("anyone anybody everybody everyone somebody someone something")

PREPOSITIONS = _words(
    """aboard about above across against along alongside amid amidst among amongst around at atop behind below beneath
    beside besides between beyond by down for from in inside into near nearby of off on onto out outside over past
    through throughout to toward towards under underneath up upon with within without"""
)
# After a verb's object these go on about the doer: "carries a toy through the grass".
PREPOSITIONS_OF_ACTION = _words("across along at beside down during near past through toward up with") | {
    "next to",
    "towards",
}
# These also end a verb ("sits down") or begin an infinitive, so that a noun need not follow.
PARTICLES = _words("down off out to up")
# Several words that work as one preposition, and the one that stands for them.
LONG_PREPOSITIONS = {
    **{
        tuple(phrase.split()): phrase
        for phrase in (
            "across from", "adjacent to", "ahead of", "away from", "close to", "in back of", "in front of", "next to",
            "on top of", "out of", "side by side",
        )
    },
    ("along", "side", "of"): "alongside",
    ("along", "side"): "alongside",
    ("along", "with"): "with",
    ("at", "the", "top", "of"): "on top of",
    ("in", "between"): "between",
    ("in", "the", "front", "of"): "in front of",
    ("infront", "of"): "in front of",
    ("inside", "of"): "inside",
    ("near", "by"): "near",
    ("near", "to"): "near",
    ("off", "of"): "off",
    ("on", "the", "top", "of"): "on top of",
    ("on", "to"): "onto",
    ("ontop", "of"): "on top of",
    ("outside", "of"): "outside",
}  # fmt: skip

# "A lot of X" is X. "A group of X" is a group too, but X is what acts and is acted on.
AMOUNTS = _words(
    """all alot both bunch couple dozen each few half hundred kind lot many most number one pair plenty several some
    sort thousand ton type variety"""
)
GROUPS = _words(
    "assortment cluster collection crowd family fleet flock group herd line pack pile row set stack team trio"
)
# What follows "a photo of" is the subject of the rest.
PICTURES = _words("closeup image photo photograph pic picture portrait scene shot view")

PEOPLE = _words(
    """adult athlete baby batter bicyclist biker boy bride catcher chef child climber couple crowd cyclist family father
    female friend gentleman girl groom guy hiker infant kid lady male man mother musician officer passenger pedestrian
    people person player racer rider runner skateboarder skater skier snowboarder soldier somebody someone spectator
    student surfer swimmer teen teenager toddler tourist umpire woman worker"""
)
# What can act. A verb prefers one of these to the noun just before it.
AGENTS = PEOPLE | _words("animal bear bird cat cow dog duck elephant giraffe horse kitten puppy sheep zebra")
# Verbs that hand their subject on to the next verb: "is trying to catch" is about catching.
LEADING_VERBS = _words("appear attempt begin get go prepare seem start try")
# After these, "by" gives a place and not a doer.
PLACING_VERBS = _words("dock locate park perch place position seat set sit situate stand stop")

# Things, though they look like participles.
NOUNS_IN_ING = _words(
    """awning bedding building carpeting carving clothing crossing drawing dressing dwelling fencing filling flooring
    frosting housing icing lettering lighting netting opening painting paneling railing seating setting siding
    topping wedding writing"""
)
UNCHANGING_NOUNS = _words(
    "binoculars christmas clothes gas goggles jeans pants people scissors series shorts sunglasses tennis"
)
# Where the lemmatiser's first guess is a rarer word.
LEMMAS = {
    ("'m", "VERB"): "be",
    ("'re", "VERB"): "be",
    ("'s", "VERB"): "be",
    ("'ve", "VERB"): "have",
    ("bases", "NOUN"): "base",
    ("lay", "VERB"): "lay",
    ("leaves", "NOUN"): "leaf",
    ("men", "NOUN"): "man",
    ("singing", "VERB"): "sing",
    ("skiing", "VERB"): "ski",
    ("swinging", "VERB"): "swing",
}
