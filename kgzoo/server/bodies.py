"""What a request may hold. The fields are the arguments of the Python methods, and none of them can name a file."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt, StringConstraints

MOST_BYTES, MOST_QUERIES, MOST_ANSWERS = 8 * 2**20, 10_000, 200_000
LARGEST_K, MOST_PATHS, LONGEST_HISTORY, MOST_CONDITIONS, MOST_AUDIENCES = 1000, 50, 10_000, 100, 16

Text = Annotated[str, StringConstraints(strict=True, max_length=2000)]
Id = Text | StrictInt
Value = Text | StrictBool | StrictInt | StrictFloat
Batch = Annotated[list[Id], Field(max_length=MOST_QUERIES)]
History = Annotated[list[Id], Field(max_length=LONGEST_HISTORY)]
Values = Annotated[
    dict[Text, Value | Annotated[list[Value], Field(max_length=MOST_CONDITIONS)]], Field(max_length=MOST_CONDITIONS)
]
Where = Text | Annotated[list[Text], Field(max_length=MOST_CONDITIONS)] | Values
Triples = Annotated[list[tuple[Id, Id, Id] | dict[Text, Id]], Field(max_length=MOST_QUERIES)]
Pairs = Annotated[list[tuple[Id, Id] | dict[Text, Id]], Field(max_length=MOST_QUERIES)]
Queries = Annotated[
    list[tuple[Id | None, Id | None, Id | None] | dict[Text, Id | None]], Field(max_length=MOST_QUERIES)
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    def arguments(self) -> dict[str, Any]:
        return {name: value for name in self.model_fields_set if (value := getattr(self, name)) is not None}


class _Ranking(Body):
    k: StrictInt = Field(10, ge=1, le=LARGEST_K, description="Answers for each query.")
    candidates: list[Id] | None = Field(None, description="Only these are ranked.")
    exclude: list[Id] | None = Field(None, description="These are left out.")
    where: Where | None = Field(None, description='Conditions, as {"brand": "Acme"} or ["price<20"].')


class Recommend(_Ranking):
    """The best items for users or histories, or the best users for an item."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"users": ["u1", "u2"], "k": 3}]})
    users: Id | Batch | None = Field(None, description="Known users. By default all of them.")
    history: Id | History | None = Field(None, description="What one user has just chosen, the latest last.")
    histories: dict[Text, History] | Pairs | None = Field(None, description="The same for many users.")
    new_users: StrictBool | None = Field(None, description="Take all users of the histories as new.")
    attributes: Values | None = Field(None, description='Those of one user, as {"country": "France"}.')
    item: Id | Annotated[list[Id], Field(max_length=MOST_AUDIENCES)] | None = Field(
        None, description="Gives this item's audience."
    )
    candidates: list[Id] | dict[Text, list[Id]] | None = Field(None, description="Only these, for all users or each.")  # type: ignore[assignment]
    exclude: list[Id] | dict[Text, list[Id]] | None = Field(None, description="Left out, for all users or each.")  # type: ignore[assignment]
    exclude_known: StrictBool | None = Field(
        None, description="Leave out what a user has. By default, unless the data has repeats."
    )


class Similar(_Ranking):
    """The items or entities that are most like a given one."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"item": "p1", "k": 3}]})
    item: Id | Batch | None = Field(None, description="One item or several.")
    entity: Id | Batch | None = Field(None, description="One entity or several.")


class _Triple(Body):
    head: Id | None = Field(None, description="An entity.")
    relation: Id | None = Field(None, description="A relation.")
    tail: Id | None = Field(None, description="An entity.")


class Predict(_Ranking, _Triple):
    """The missing part of a triple, or with a relation alone its likeliest missing triples."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"head": "aspirin", "relation": "treats", "k": 3}]})
    queries: Queries | None = Field(None, description="Rows of head, relation and tail, in which one is null.")
    exclude_known: StrictBool | None = Field(None, description="Leave out the known triples, as by default.")


class Score(Body):
    """The score and the probability of each row. Both are null for a row with an unknown id."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"triples": [["aspirin", "treats", "pain"]]}]})
    triples: Triples | Pairs | None = Field(None, description="Rows of head, relation and tail.")
    pairs: Pairs | None = Field(None, description="For a recommender, rows of user and item.")


class Explain(_Triple):
    """The paths behind a recommendation or a triple."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"user": "u1", "item": "p1"}]})
    user: Id | None = Field(None, description="A user.")
    item: Id | None = Field(None, description="An item.")
    k: StrictInt = Field(3, ge=1, le=MOST_PATHS, description="Paths to give.")
    side: Literal["head", "tail"] = Field("tail", description="The end of a triple that is asked for.")


class Names(Body):
    """Up to 20 ids whose id or name holds a text."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"kind": "item", "text": "tea"}]})
    kind: Literal["user", "item", "entity", "relation"] = Field(description="What to look among.")
    text: Text = Field("", description="In any letter case.")


class Switch(Body):
    """Load another run, and answer from it once it is ready."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"run": "shop-tuesday"}]})
    run: Text | None = Field(
        None, description="A folder beside the first run. By default that path again, for a link that has moved."
    )
