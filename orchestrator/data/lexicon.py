"""The words of the synthetic corpus. Pairs of forms are (singular, plural) unless noted."""

from typing import NamedTuple

Forms = tuple[str, str]


class Noun(NamedTuple):
    en: Forms
    de: Forms
    de_gender: str
    fr: Forms
    fr_gender: str


class Adjective(NamedTuple):
    en: str
    de: str
    fr: Forms  # masculine, feminine
    fr_before_noun: bool = False


class Verb(NamedTuple):
    en: Forms
    de: Forms
    fr: Forms


class Fixed(NamedTuple):
    en: str
    de: str
    fr: str


BEINGS = [
    Noun(("man", "men"), ("Mann", "Männer"), "m", ("homme", "hommes"), "m"),
    Noun(("woman", "women"), ("Frau", "Frauen"), "f", ("femme", "femmes"), "f"),
    Noun(("child", "children"), ("Kind", "Kinder"), "n", ("enfant", "enfants"), "m"),
    Noun(("girl", "girls"), ("Mädchen", "Mädchen"), "n", ("fille", "filles"), "f"),
    Noun(("dog", "dogs"), ("Hund", "Hunde"), "m", ("chien", "chiens"), "m"),
    Noun(("cat", "cats"), ("Katze", "Katzen"), "f", ("chat", "chats"), "m"),
    Noun(("horse", "horses"), ("Pferd", "Pferde"), "n", ("cheval", "chevaux"), "m"),
    Noun(("bird", "birds"), ("Vogel", "Vögel"), "m", ("oiseau", "oiseaux"), "m"),
    Noun(("doctor", "doctors"), ("Arzt", "Ärzte"), "m", ("médecin", "médecins"), "m"),
    Noun(("queen", "queens"), ("Königin", "Königinnen"), "f", ("reine", "reines"), "f"),
]
THINGS = [
    Noun(("book", "books"), ("Buch", "Bücher"), "n", ("livre", "livres"), "m"),
    Noun(("apple", "apples"), ("Apfel", "Äpfel"), "m", ("pomme", "pommes"), "f"),
    Noun(("flower", "flowers"), ("Blume", "Blumen"), "f", ("fleur", "fleurs"), "f"),
    Noun(("key", "keys"), ("Schlüssel", "Schlüssel"), "m", ("clé", "clés"), "f"),
    Noun(("chair", "chairs"), ("Stuhl", "Stühle"), "m", ("chaise", "chaises"), "f"),
    Noun(("bicycle", "bicycles"), ("Fahrrad", "Fahrräder"), "n", ("vélo", "vélos"), "m"),
    Noun(("bottle", "bottles"), ("Flasche", "Flaschen"), "f", ("bouteille", "bouteilles"), "f"),
    Noun(("hat", "hats"), ("Hut", "Hüte"), "m", ("chapeau", "chapeaux"), "m"),
]
ADJECTIVES = [
    Adjective("small", "klein", ("petit", "petite"), fr_before_noun=True),
    Adjective("big", "groß", ("grand", "grande"), fr_before_noun=True),
    Adjective("pretty", "hübsch", ("joli", "jolie"), fr_before_noun=True),
    Adjective("strange", "seltsam", ("bizarre", "bizarre")),
    Adjective("heavy", "schwer", ("lourd", "lourde")),
    Adjective("dirty", "schmutzig", ("sale", "sale")),
    Adjective("wet", "nass", ("mouillé", "mouillée")),
    Adjective("unknown", "unbekannt", ("inconnu", "inconnue")),
]
VERBS = [
    Verb(("sees", "see"), ("sieht", "sehen"), ("voit", "voient")),
    Verb(("finds", "find"), ("findet", "finden"), ("trouve", "trouvent")),
    Verb(("loves", "love"), ("liebt", "lieben"), ("aime", "aiment")),
    Verb(("carries", "carry"), ("trägt", "tragen"), ("porte", "portent")),
    Verb(("washes", "wash"), ("wäscht", "waschen"), ("lave", "lavent")),
    Verb(("hides", "hide"), ("versteckt", "verstecken"), ("cache", "cachent")),
    Verb(("forgets", "forget"), ("vergisst", "vergessen"), ("oublie", "oublient")),
    Verb(("draws", "draw"), ("zeichnet", "zeichnen"), ("dessine", "dessinent")),
]
PLACES = [
    Fixed("in the garden", "im Garten", "dans le jardin"),
    Fixed("in the kitchen", "in der Küche", "dans la cuisine"),
    Fixed("on the bridge", "auf der Brücke", "sur le pont"),
    Fixed("behind the house", "hinter dem Haus", "derrière la maison"),
    Fixed("at the station", "am Bahnhof", "à la gare"),
]
TIMES = [
    Fixed("today", "heute", "aujourd'hui"),
    Fixed("sometimes", "manchmal", "parfois"),
    Fixed("now", "jetzt", "maintenant"),
    Fixed("every morning", "jeden Morgen", "chaque matin"),
]
# The article and the adjective's ending: indefinite, then definite.
GERMAN_DECLENSION = {
    "m": (("ein", "er"), ("der", "e")),
    "m-accusative": (("einen", "en"), ("den", "en")),
    "f": (("eine", "e"), ("die", "e")),
    "n": (("ein", "es"), ("das", "e")),
    "plural": (("", "e"), ("die", "en")),
}
