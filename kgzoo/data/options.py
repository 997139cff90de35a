"""Every setting that affects how data is read and split."""

from dataclasses import dataclass
from typing import Literal, get_args

from kgzoo.errors import KgzooError, unknown_name

Task = Literal["recommendation", "link"]
Layout = Literal["plain", "kgat", "kgcn", "recbole", "openke", "ntriples"]
Split = Literal["given", "calendar", "time", "random", "rows"]

SPLIT_TABLES = ("train", "valid", "test")
TABLES = ("interactions", *SPLIT_TABLES, "triples", "links", "items", "users", "names", "nodes")
DEFAULT_FRACTION = 0.1
NO_COLUMN = "none"
FOR_INTERACTIONS = (
    *(f"{role}_column" for role in ("user", "item", "rating", "time", "quantity", "event", "return", "basket")),
    *("item_id_column", "item_name_column", "attributes", "value_separator", "items", "links"),
    *("time_format", "rating_threshold", "positive_events", "sample_negatives", "edge_type"),
    *("users", "user_id_column", "user_attributes", "text_columns", "repeats"),
)
FOR_LINKS = ("nodes", "type_column", "target_relations")


def flag(option: str) -> str:
    """How a message names an option."""
    return f"--data.{option}"


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """Where the data is, and how to read and split it.

    Args:
        source: A catalogue name, a folder or one file.
        layout: How the folder is arranged. By default its file names tell.
        interactions: A file of (user, item) rows, to be split.
        train: A file of training rows.
        valid: A file of validation rows.
        test: A file of test rows.
        triples: A file of (head, relation, tail) rows.
        links: A file of (item, entity) rows. Without it an item is the entity of the same name.
        items: A file of items, each with a name and attributes. Every attribute cell becomes a triple.
        users: A file of users, each with attributes.
        names: A file of (entity, name) rows, for display.
        nodes: A file of a graph's entities, each with a type, a name or both.
        edge_type: The edges of a PyG HeteroData that are the interactions, by their relation's name or as (source,
            relation, target). By default those from users to items.
        user_column: The column of users, by name or by number from 1.
        item_column: The column of items, by name or number.
        rating_column: The column of ratings, by name or number.
        label_column: The column of yes/no labels of interactions or triples, by name or number. As for every
            column that a table can do without, "none" says that there is no such column.
        time_column: The column of dates or times, by name or number.
        quantity_column: The column of quantities, by name or number. A row with 0 or less is no purchase.
        event_column: The column of kinds of event, such as view and purchase, by name or number.
        return_column: The column that marks returns, with a yes, a status such as refunded, or a negative sum.
        basket_column: The column of order numbers, by name or number. A split by time keeps an order together.
        head_column: The column of heads, by name or number.
        relation_column: The column of relations, by name or number.
        tail_column: The column of tails, by name or number.
        type_column: The column of types in the nodes table, by name or number.
        item_id_column: The column of ids in the items table, by name or number.
        item_name_column: The column of display names in the items table, by name or number.
        attributes: The columns of the items table that become triples. By default, all that items can share.
        words: Read the words of the items' names and descriptions.
        text_columns: The columns of the items table whose words are read. By default those that hold sentences.
        user_id_column: The column of ids in the users table, by name or number.
        user_attributes: The columns of the users table to read. By default, all that users can share.
        value_separator: What separates several values in one attribute cell. By default "|" or ";".
        separator: What separates the columns of text files. By default each file's first lines tell.
        header: Whether a text file has a header, where its first lines leave that in doubt.
        encoding: The encoding of the text files that are not UTF-8 or UTF-16. By default Windows-1252.
        skip_ids: Ids that stand for nobody or nothing, such as "NULL". Their rows are skipped and counted.
        time_format: How times are written, such as "%d/%m/%Y". Needed only where they can be read in two ways.
        rating_threshold: The lowest rating that is a positive. By default every rated row is one.
        positive_events: The kinds of event that are positives. By default all but returns, removals and dislikes.
        repeats: Also recommend what a user has chosen before, and count choosing it again as a hit.
        sample_negatives: Add one fixed negative for each positive before splitting, as the KGCN papers do.
        split: "given" uses the files' own splits. "calendar" cuts all rows at two dates, "time" holds out each user's
            latest rows, "random" part of each user's rows, and "rows" a share of all rows. By default "given" if
            there is a train file, "calendar" for dated interactions, and else "random".
        target_relations: The relations of a graph to hold out, validate and report on. By default all.
        valid_from: The date on which a calendar split's validation period starts, such as 2024-10-01.
        test_from: The date on which its test period starts.
        valid_fraction: The share of rows held out for validation. By default 0.1.
        test_fraction: The share of rows held out for testing. By default 0.1.
        split_seed: The seed of the split and of sampled negatives, apart from the seed of training.
        max_file_gb: The largest file to read, once unpacked.
    """

    source: str | None = None
    layout: Layout | None = None
    interactions: str | None = None
    train: str | None = None
    valid: str | None = None
    test: str | None = None
    triples: str | None = None
    links: str | None = None
    items: str | None = None
    users: str | None = None
    names: str | None = None
    nodes: str | None = None
    edge_type: str | list[str] | None = None
    user_column: str | int | None = None
    item_column: str | int | None = None
    rating_column: str | int | None = None
    label_column: str | int | None = None
    time_column: str | int | None = None
    quantity_column: str | int | None = None
    event_column: str | int | None = None
    return_column: str | int | None = None
    basket_column: str | int | None = None
    head_column: str | int | None = None
    relation_column: str | int | None = None
    tail_column: str | int | None = None
    type_column: str | int | None = None
    item_id_column: str | int | None = None
    item_name_column: str | int | None = None
    attributes: list[str] | None = None
    words: bool = True
    text_columns: list[str] | None = None
    user_id_column: str | int | None = None
    user_attributes: list[str] | None = None
    value_separator: str | None = None
    separator: str | None = None
    header: bool | None = None
    encoding: str | None = None
    skip_ids: list[str | int] | None = None
    time_format: str | None = None
    rating_threshold: float | None = None
    positive_events: list[str | int] | None = None
    repeats: bool = False
    sample_negatives: bool | None = None
    split: Split | None = None
    target_relations: list[str | int] | str | int | None = None
    valid_from: str | int | float | None = None
    test_from: str | int | float | None = None
    valid_fraction: float | None = None
    test_fraction: float | None = None
    split_seed: int = 0
    max_file_gb: float = 8.0

    def __post_init__(self) -> None:
        for kind, value, known in (("layout", self.layout, Layout), ("split", self.split, Split)):
            if value is not None and value not in get_args(known):
                raise unknown_name(kind, str(value), get_args(known))
        valid, test = self.fractions
        if not (valid >= 0 and test >= 0 and valid + test < 1):
            raise KgzooError(
                f"{flag('valid_fraction')} is {valid} and {flag('test_fraction')} is {test}. "
                "Give shares of 0 or more that add up to less than 1, such as 0.1 and 0.1."
            )
        if self.split_seed < 0:
            raise KgzooError(f"{flag('split_seed')} is {self.split_seed}. Give 0 or more.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise KgzooError(f"Unknown encoding {self.encoding!r}. Give one such as cp1251 or shift_jis.") from error
        for part in ("valid", "test"):
            if getattr(self, f"{part}_from") is not None and getattr(self, f"{part}_fraction") is not None:
                raise KgzooError(f"{flag(f'{part}_from')} and {flag(f'{part}_fraction')} set the same cut. Give one.")
        if self.repeats:
            self.refuse("sample_negatives", because=f"with {flag('repeats')} no item is sure to be a negative")
        if not self.words:
            self.refuse("text_columns", because=f"{flag('words')} is false")
        if self.has_cut_dates and self.split not in (None, "calendar"):
            raise KgzooError(
                f"{flag('valid_from')} and {flag('test_from')} belong to a cut by date, and the split is {self.split}. "
                f"Set {flag('split')} to calendar."
            )

    @property
    def has_cut_dates(self) -> bool:
        return self.valid_from is not None or self.test_from is not None

    def refuse(self, *options: str, because: str) -> None:
        """Raise if one of these options is set, since it would have no effect."""
        for option in options:
            if (value := getattr(self, option)) is not None and value is not False and value != NO_COLUMN:
                raise KgzooError(f"{flag(option)} has no use here, as {because}. Leave it out.")

    @property
    def fractions(self) -> tuple[float, float]:
        """The shares of validation and test rows."""
        return (
            DEFAULT_FRACTION if self.valid_fraction is None else self.valid_fraction,
            DEFAULT_FRACTION if self.test_fraction is None else self.test_fraction,
        )

    def column(self, role: str) -> str | None:
        """The column that the user chose for a role, if any."""
        chosen = getattr(self, f"{role}_column", None)
        return None if chosen is None else str(chosen)
