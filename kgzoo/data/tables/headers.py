"""What columns are commonly called, and how a header differs from a row of data."""

import re
from collections.abc import Sequence

from kgzoo.data.options import DataOptions

# The first word of each role is its own name, which wins over the others.
WORDS = {
    "user": "user u uid usr customer cust client member buyer shopper visitor reviewer reader viewer listener account "
    "username person student player session",
    "item": "item i iid product prod sku asin isbn stock article movie film book artist track song album game app "
    "anime business venue poi recipe course video news content listing",
    "rating": "rating score stars star overall bookrating userrating starrating thumb thumbs vote feedback",
    "label": "label clicked click isclick liked like interacted positive isliked ispositive thumbsup recommended "
    "isrecommended votedup",
    "truth": "label truth true istrue correct iscorrect valid isvalid verdict holds fact exists gold y class positive "
    "truthvalue",
    "time": "time timestamp ts date datetime unixtime unixreviewtime createdat eventtime eventdate orderdate "
    "purchasedate purchasedat invoicedate transactiondate ratedat datum fecha",
    "time_word": "date time timestamp datetime ts uts dt at on day when created epoch",
    "month": "month",
    "day": "day",
    "clock": "clock hour uhrzeit heure hora",
    "quantity": "quantity qty units unitssold quantityordered orderedquantity orderquantity orderqty lineitemquantity "
    "menge anzahl cantidad quantité quantite",
    "event": "event eventtype eventname action actiontype behavior behaviour behaviortype behaviourtype activity "
    "interactiontype transactiontype",
    "basket": "basket order invoice receipt transaction cart bill",
    "return": "return returned isreturn isreturned refund refunded isrefund isrefunded cancelled canceled iscancelled "
    "iscanceled",
    "cancellation": "cancellation",
    "value": "value val attributevalue propertyvalue",
    "attribute": "attribute property key attr feature relation predicate attributename propertyname field",
    "head": "head h subject subj s source src from headentity entity1 node1 start",
    "relation": "relation r predicate pred p rel relationship property edge edgetype metaedge relationtype type label",
    "tail": "tail t object obj o target dst dest destination to tailentity entity2 node2 end",
    "entity": "entity node uri iri url freebase mid wikidata qid dbpedia kg",
    "type": "type kind nodetype entitytype category class metanode nodelabel labels",
    "name": "name title displayname label itemname itemtitle productname producttitle movietitle moviename "
    "booktitle entityname",
}
SPELLINGS = {role: words.split() for role, words in WORDS.items()}
SPELLINGS["item_id"] = [*SPELLINGS["item"], "id"]
SPELLINGS["user_id"] = [*SPELLINGS["user"], "id"]
SPELLINGS["item_name"] = [word for word in SPELLINGS["name"] if word != "label"]
SPELLINGS["named"] = [*SPELLINGS["entity"], *SPELLINGS["item_id"]]

# The columns that each kind of table must have, in their order where it has no header.
REQUIRED = {
    "interactions": ("user", "item"),
    "triples": ("head", "relation", "tail"),
    "links": ("item", "entity"),
    "names": ("named", "name"),
    "items": ("item_id",),
    "users": ("user_id",),
    "nodes": ("named",),
}
# One of these makes a header on its own. Words such as "type" or "movie" are also met as data.
HEADER_WORDS = {"user", "item", "relation", "predicate", "timestamp", "id"}
OWN_NAME = 3
MOST_TITLE_ROWS = 20
ID_ENDING = re.compile(r"(id|idx|index|no|number|code|key)$")


def folded(cell: str) -> str:
    """A column's name without letter case, punctuation, or the type that RecBole appends."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", cell.casefold())


def words_of(name: str) -> set[str]:
    """The words of a name such as order_date or OrderDate."""
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def closeness(cell: str, role: str) -> int:
    """How surely a header cell names a role: 3 by its own name, 2 as an id, 1 by another word, 0 not at all."""
    word, words = folded(cell), SPELLINGS[role]
    stem = ID_ENDING.sub("", word)
    if words[0] in (word, stem) or (word, role) == ("id", "item_id"):
        return OWN_NAME
    return 2 if stem != word and stem in words else int(word in words)


def _is_chosen(cell: str, role: str, options: DataOptions) -> bool:
    chosen = options.column(role)
    return chosen is not None and not chosen.isdecimal() and same_name(cell, chosen)


def same_name(cell: str, name: str) -> bool:
    return cell == name or folded(cell) == folded(name) != ""


def names_all(cells: Sequence[str], kind: str, options: DataOptions) -> bool:
    """Whether the cells name every column that a kind of table must have."""
    return all(
        any(closeness(cell, role) or _is_chosen(cell, role, options) for cell in cells) for role in REQUIRED[kind]
    )


def find_header(rows: Sequence[list[str]], kinds: Sequence[str], options: DataOptions) -> int | None:
    """The first row that names a column given by a flag, or every column that its table must have."""
    for number, cells in enumerate(rows[:MOST_TITLE_ROWS]):
        chosen = (_is_chosen(cell, role, options) for cell in cells for kind in kinds for role in REQUIRED[kind])
        if sum(map(bool, cells)) > 1 and any(chosen):
            return number
        for kind in (kind for kind in kinds if names_all(cells, kind, options)):
            if any(closeness(cell, role) > 1 for cell in cells for role in REQUIRED[kind]):
                return number
            # Plain words could be data, as in "student reads book".
            under_titles = all(sum(map(bool, row)) < sum(map(bool, cells)) for row in rows[:number])
            if options.header is not False and under_titles and not _recurs(cells, rows):
                return number
    return None


def _recurs(cells: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether a cell is met again in its column, as data is and the names of columns are not."""
    return any(cell and cell == other for row in rows if row != cells for cell, other in zip(cells, row, strict=False))


def looks_like_header(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a first row that does not name every column is a header all the same."""
    if _recurs(cells, below):
        return False
    if any(folded(cell) in HEADER_WORDS or re.search(r"[a-z](_id|Id|ID| id| ID)$", cell) for cell in cells):
        return True
    # Words above a column of numbers, or of ids such as u17.
    under = [[row[n] for row in below if n < len(row)] for n in range(len(cells))]
    return not any(map(_has_digit, cells)) and any(len(column) > 1 and all(map(_has_digit, column)) for column in under)


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))
