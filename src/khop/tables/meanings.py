"""What the English words in a column's name say about what it holds."""

import re


def _words(text: str) -> list[str]:
    return text.split()


_ID_WORDS = {"id", "ids", "key", "idx", "uid", "uuid", "no", "nr", "number", "code"}
# A source's word, and its destination's.
_PAIRS = [
    pair.split("/")
    for pair in _words(
        "src/dst src/dest src/tgt src/trg source/target source/destination source/dest from/to "
        "start/end head/tail subject/object origin/destination origin/dest orig/dest 1/2 a/b u/v "
        "sender/receiver sender/recipient parent/child follower/followee follower/followed "
        "citing/cited caller/callee payer/payee left/right"
    )
]
# What one node is to another of its own type.
_ROLES = {word for pair in _PAIRS for word in pair if word.isalpha()}.union(
    _words(
        "away borrower boss buyer coauthor col colleague column contact dependency father first "
        "friend home in lender loser manager mentor mother neighbor neighbour next node opponent "
        "other out partner peer predecessor prev previous ref reference referrer reply row second "
        "seller similar spouse successor supervisor vertex winner"
    )
)
PEOPLE = set(
    _words(
        "account actor author client cust customer driver employee member patient person player "
        "reader reviewer student user viewer visitor"
    )
)
_THINGS = set(
    _words(
        "ad album anime app article artist asin book business category city company course device "
        "disease doc document drug event film game gene group hotel ingredient isbn item job "
        "merchant movie news order page paper place post product protein race recipe repo "
        "restaurant session shop skill sku song store tag team track venue video word"
    )
)
_ATTRIBUTES = set(
    _words(
        "amount cost count date datetime distance edge index interaction kind label predicate "
        "rating rel relation relationship role score since time timestamp ts type value weight "
        "year"
    )
)


def split_words(name: str) -> list[str]:
    """Return the words of "userId", "USER_ID" or "userid", in lower case and singular."""
    found = []
    for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", name[:200]):
        word = word.lower()
        if word.endswith("id") and _is_noun(word[:-2]):
            found += [word[:-2], "id"]
        else:
            found.append(word[:-1] if word.endswith("s") and _is_noun(word[:-1]) else word)
    return found


def _is_noun(word: str) -> bool:
    return len(word) > 2 and (word in PEOPLE or word in _THINGS or word in _ROLES)


def _stem(name: str) -> list[str]:
    return [word for word in split_words(name) if word not in _ID_WORDS and word != "name"]


def is_id(name: str) -> bool:
    """Say whether a name is like "user_id" or "id_1"."""
    found = split_words(name)
    return len(found) > 1 and (found[-1] in ("id", "key", "idx", "uuid") or found[0] == "id")


def is_end(name: str) -> bool:
    """Say whether a name suits the source or the destination of an edge."""
    return is_id(name) or any(map(_is_noun, split_words(name)))


def is_attribute(name: str) -> bool:
    """Say whether a name is like "weight" or "edge_id", which describe an edge itself."""
    stem = _stem(name)
    if is_id(name) and stem not in (["edge"], ["rel"], ["relation"], ["relationship"]):
        return False
    return bool(stem) and {*stem} <= _ATTRIBUTES


def is_known(name: str) -> bool:
    """Say whether a name is made of words that headers use."""
    found = [word for word in split_words(name) if len(word) > 1 and not word.isdecimal()]
    if len(found) < len(split_words(name)) and found != ["node"]:
        return is_id(name)  # "user7" is a value.
    known = _ATTRIBUTES | _ROLES | {"name", "title", "id"}
    return is_id(name) or (bool(found) and all(_is_noun(w) or w in known for w in found))


def find_pair(names: dict[int, str]) -> tuple[int, int] | None:
    """Return the first two columns whose names differ as "from_user" and "to_user" do."""
    columns = {tuple(split_words(name)): index for index, name in names.items()}
    for found, index in columns.items():
        if _ATTRIBUTES & {*found} or (found in (("start",), ("end",)) and index != min(names)):
            continue
        for source, destination in _PAIRS:
            other = tuple(destination if word == source else word for word in found)
            if other != found and other in columns:
                # "b,a" and "child,parent" lead from the first to the second, as "x,y" does.
                is_directed = source in ("src", "source", "from", "start", "origin", "sender")
                pair = index, columns[other]
                return pair if is_directed else (min(pair), max(pair))
    return None


def how_distinct(source: str, destination: str) -> int:
    """Say how surely two columns name different types: from 0, not at all, to 3, certainly."""
    spaces = [re.fullmatch(r".*_ID\((.*)\)", name, re.IGNORECASE) for name in (source, destination)]
    if spaces[0] and spaces[1]:
        return 3 * (spaces[0][1] != spaces[1][1])
    stems = [{word for word in _stem(name) if word.isalpha()} for name in (source, destination)]
    both = stems[0] | stems[1]
    if not all(stems) or stems[0] & stems[1] or any(len(word) == 1 for word in both):
        return 0
    if both & _ROLES and not (both & _THINGS and both & {"buyer", "seller"}):
        return 0
    if all(stem & (PEOPLE | _THINGS) for stem in stems):
        return 3 if both & _THINGS else 1
    if any(word.endswith(("ed", "ee", "ing")) for word in both):
        return 0  # As in "user,blocked" or "rater,ratee".
    if len(min(stems[0])) > 3 and min(stems[0])[:4] == min(stems[1])[:4]:
        return 0
    return 2 if is_id(source) and is_id(destination) else 1
