"""What the English words in the names of a database's tables and columns say."""

import re
from collections.abc import Iterable

from khop.tables.meanings import PEOPLE, is_end, split_words

Words = tuple[str, ...]


def _set(text: str) -> frozenset[str]:
    return frozenset(map(_singular, text.split()))


_IRREGULAR = {"people": "person", "children": "child", "men": "man", "women": "woman"}


def _singular(word: str) -> str:
    """Return one form for a noun and its plural. It need not be a word: movies gives "movi"."""
    word = _IRREGULAR.get(word, word)
    for ending, rest in ((r"(?<=..)(?<!s)s$", ""), (r"(?<=...)e$", ""), (r"(?<=..)y$", "i")):
        word = re.sub(ending, rest, word)
    return re.sub(r"(?<=..[ui])s$", "", word)  # Of "statuses", as of "status".


_BARE_IDS = _set("id uid uuid guid pk key oid rowid")
_IDS = _BARE_IDS | _set("fk sk ref code no nr num number idx")
_TABLE_AFFIXES = _set("tbl tb table dim fact fct stg raw df data dataset export public dbo")
_PERSONS = _set(" ".join(PEOPLE) + " staff profile")
# Columns that hold a person without saying from which table.
_PERSON_ROLES = _PERSONS | _set(
    "agent approver assignee borrower buyer by caller callee creator editor followee follower "
    "friend guest host lender loser manager owner payee payer receiver recipient referrer rep "
    "reporter seller sender supervisor winner"
)
_SELF_ROLES = _set(
    "boss duplicate father manager mentor mother next parent predecessor prev previous referred "
    "referrer reply reports successor supervisor"
)
_TIME_WORDS = _set("at on date dat dt day time datetime timestamp ts tstamp utc unix epoch ms when")
# Times that do not say when a row came to be, not even at the latest.
_NEVER = _set(
    "birth birthday birthdate bday born dob dateofbirth death died dod deadline due estimated "
    "expected expiry expires expiration expired limit next planned promised required until"
)
_CHANGED = _set("update updated modified modification changed edited last latest loaded synced")
_LATE = _set(
    "approved archived canceled cancelled cancellation churn churned close closed closing "
    "completed completion deleted delivered delivery discharge end ended final finish finished "
    "left paid refunded removed resolved return returned ship shipped shipping stop terminated to"
)
_CREATED = _set("create created creation inserted")
_EARLY = _set(
    "added begin booked debut event first from hire hired issued join joined open opened order "
    "ordered placed posted published purchase registered registration release sent sign signup "
    "since start started submitted transaction"
)
# The ranks that `time_rank` gives to times of an outcome, and of the latest change.
LATE, CHANGED = 5, 6


def words(name: str) -> Words:
    """Return the words of "OrderItems", "order_item" or "ORDER ITEMS", the same for each."""
    return tuple(map(_singular, split_words(name)))


def table_nouns(names: Iterable[str]) -> dict[str, Words]:
    """Return what each table is of, without words such as "dim" or those that all names have."""
    nouns = {name: words(name) for name in names}
    shared = set.intersection(*map(set, nouns.values())) if len(nouns) > 1 else set()
    # In "orders" and "order_items" the shared word is no ornament.
    if any({*noun} <= shared | _TABLE_AFFIXES for noun in nouns.values()):
        shared = set()
    return {
        name: tuple(word for word in noun if word not in shared | _TABLE_AFFIXES) or noun
        for name, noun in nouns.items()
    }


def _column_words(name: str) -> Words:
    found = list(split_words(name))
    # As in "orderlineid" and "custkey", but not in "paid" or "monkey".
    if found and (glued := re.fullmatch(r"(.{4,})(id|key)", found[-1])):
        found[-1:] = [glued[0]] if glued[0] in ("invalid", "unpaid", "prepaid") else glued.groups()
    # Some schemas start each column with the initial of its table.
    return tuple(map(_singular, found[len(found) > 1 and len(found[0]) == 1 :]))


def is_bare_id(name: str) -> bool:
    """Say whether a name is just "id" or the like."""
    found = _column_words(name)
    return len(found) == 1 and found[0] in _BARE_IDS


def is_id(name: str, surely: bool = False) -> bool:
    """Say whether a name is like "id", "CustomerID" or, unless ``surely``, "store_code"."""
    found = [word for word in _column_words(name) if not word.isdecimal()]
    if not found:
        return False
    return found[0] in ("id", "fk") or found[-1] in (_BARE_IDS if surely else _IDS)


def stem(name: str) -> Words:
    """Return the words of a column's name that say what it refers to."""
    return tuple(word for word in _column_words(name) if word not in _IDS and not word.isdecimal())


def are_alike(stem: Words, noun: Words) -> bool:
    """Say whether a column's stem is a table's noun, or is short for it as "cust" is."""
    short, full = "".join(stem), "".join(noun)
    if len(stem) == len(noun) == 1 and len(short) >= 3 and full.startswith(short.rstrip("i")):
        return True
    return bool(short) and short == full


def is_plural(name: str) -> bool:
    """Say whether a name is like "items", which counts things rather than naming one."""
    return bool(re.search(r"[^sui]s$", name.lower()))


def names_own_table(name: str) -> bool:
    """Say whether a name is like "parent_id" or "ReportsTo"."""
    found = [word for word in stem(name) if word not in ("in", "to", "by", "of")]
    return len(found) == 1 and found[0] in _SELF_ROLES and not is_plural(name)


def names_person(name: str, noun: Words) -> bool:
    """Say whether a name is like "owner_id" or "created_by", and a table one of people."""
    found = stem(name)
    return bool(found) and found[-1] in _PERSON_ROLES and are_people(noun)


def are_people(noun: Words) -> bool:
    """Say whether a table is one of users, customers or the like."""
    return bool({*noun[-1:]} & _PERSONS)


def names_end(name: str) -> bool:
    """Say whether a name is like "source" or "item", without counting anything."""
    return len(words(name)) == 1 and is_end(name) and not is_plural(name)


def looks_back(name: str) -> bool:
    """Say whether a link is like "last_order_id", which is filled in after its row was made."""
    return bool({*words(name)} & (_CHANGED | _set("first best accepted current default next")))


def names_time(name: str) -> bool:
    """Say whether a column of numbers is called as one of times would be."""
    return (
        bool({*words(name)} & (_TIME_WORDS | _CREATED | _set("joined"))) or "time" in name.lower()
    )


def names_date(name: str) -> bool:
    """Say whether a name leaves no doubt, as "time" does, which may also be a duration."""
    return bool({*words(name)[-1:]} & _set("date datetime timestamp at created"))


def time_rank(name: str, noun: Words) -> int | None:
    """Say how well a name suits the time at which a row came to be: 0 is best, ``None`` not."""
    glued = re.sub(r"(?<=[a-z]{3})(datetime|date|timestamp|(?<=ed)at)$", r"_\1", name.lower())
    found = {*words(name), *words(glued if name.islower() or name.isupper() else "")}
    telling = found - _TIME_WORDS
    if found & _NEVER and not found & {*noun}:
        return None
    if found & _CHANGED:
        return CHANGED
    # As "shipped_at" does among shipments, or "order_date" among orders.
    is_own = {word for word in telling for own in noun[-1:] if word[:4] == own[:4]}
    if (telling - is_own) & _LATE:
        return LATE
    if is_own and telling <= is_own | {*noun} | _EARLY | _CREATED:
        return 0
    if found & _CREATED:
        return 1
    return 2 if all(len(word) == 1 for word in telling) else 3 if found & _EARLY else 4
