"""Synthetic data, generated from a fixed seed, so that a first run needs no download."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from kgzoo.data.layouts.source import Source
from kgzoo.data.tables.opening import Table
from kgzoo.data.tables.sheet import Sheet

GIVEN = "Ada Bram Cleo Dara Emil Faye Gus Hana Ivo Juno Kai Lena Milo Nia Otto Pia Quin Rosa Sami Tess Uma Vik Wren Yo"
FAMILY = (
    "Ashgrove Birchall Coldwater Dunmere Elmsworth Fernhill Greymoor Hartfell Ironwood Juniper Kestrel Larkmead "
    "Mossbank Northcote Oakhollow Pennywell Quillon Ravensby Stonebrook Thornfield Underhay Valebridge Wintersby "
    "Yarrowby Amberlea Brackwater Cindermoor Dovecote Eastwick Foxmere"
)
# Titles take a noun from their genre, so that a reader can judge a list at a glance.
GENRES = {
    "Science fiction": "Orbit Nebula Android Starship Comet Galaxy",
    "Western": "Canyon Sheriff Saddle Prairie Outlaw Stagecoach",
    "Romance": "Kiss Wedding Sweetheart Waltz Promise Valentine",
    "Horror": "Crypt Phantom Curse Seance Scream Graveyard",
    "Crime": "Heist Alibi Detective Ransom Witness Getaway",
    "Fantasy": "Dragon Wizard Kingdom Amulet Griffin Spell",
    "Comedy": "Mix-up Picnic Roommate Prank Holiday Talent-show",
    "War": "Battalion Trench Convoy Siege Airlift Armistice",
}
ADJECTIVES = (
    "Amber Brass Crooked Distant Eleventh Faded Gilded Hollow Ivory Jagged Lonesome Midwinter Nameless Paper Restless "
    "Scarlet Tin Unlikely Velvet Wandering"
)
USERS = 400
FILMS_PER_GENRE = 50
DIRECTORS_PER_GENRE = 5
ACTORS_PER_GENRE = 10
CAST = 2
UNWATCHED = 12
# How much more a viewer wants a film of their genre, by their director or with their actor, as logits.
GENRE_PULL, DIRECTOR_PULL, ACTOR_PULL = 2.5, 3.5, 3.0
COUNTRIES = ("Norvale", "Estmark", "Sudland", "Westria")
TOWNS = 12
TRADES = ("Mills", "Shipping")
Triple = tuple[str, str, str]


def demo_films() -> Source:
    """Viewers whose tastes follow a graph of films, genres, directors and actors."""
    random = np.random.default_rng(0)
    adjectives = [f"The {word}" for word in ADJECTIVES.split()]
    films = [t for nouns in GENRES.values() for t in _names(adjectives, nouns.split(), FILMS_PER_GENRE, random)]
    directors = len(GENRES) * DIRECTORS_PER_GENRE
    people = _names(GIVEN.split(), FAMILY.split(), directors + len(GENRES) * ACTORS_PER_GENRE, random)

    genre = np.repeat(np.arange(len(GENRES)), FILMS_PER_GENRE)
    director = genre * DIRECTORS_PER_GENRE + np.arange(len(films)) % DIRECTORS_PER_GENRE
    troupe = random.random((len(films), ACTORS_PER_GENRE)).argsort(axis=1)[:, :CAST]
    cast = directors + genre[:, None] * ACTORS_PER_GENRE + troupe
    triples = []
    for film, title in enumerate(films):
        triples += [(title, "genre", list(GENRES)[genre[film]]), (title, "directed_by", people[director[film]])]
        triples += [(title, "starring", people[actor]) for actor in cast[film]]

    fame = random.normal(0, 0.5, len(films))
    fame[random.choice(len(films), UNWATCHED, replace=False)] = -np.inf
    users, watched = [], []
    for user in range(USERS):
        liked = random.integers(len(GENRES))
        by_director, with_actor = random.choice(np.flatnonzero(genre == liked), 2)
        appeal = (
            fame
            + GENRE_PULL * (genre == liked)
            + DIRECTOR_PULL * (director == director[by_director])
            + ACTOR_PULL * (cast == cast[with_actor, 0]).any(axis=1)
        )
        # Gumbel noise makes the top films a sample without replacement from the softmax of their appeal.
        chosen = np.argsort(-appeal - random.gumbel(size=len(films)))[: random.integers(6, 15)]
        users += [f"user-{user + 1:03}"] * len(chosen)
        watched += [films[film] for film in chosen]

    tables: dict[str, Table] = {
        "interactions": Sheet.of("interactions", user=users, item=watched),
        "triples": Sheet.of_triples("triples", triples),
        "items": Sheet.of("items", item=films),
    }
    return Source(tables, ["demo-films is synthetic: its viewers, films and people are invented."])


def demo_graph() -> Source:
    """A graph of families, with rules that a model can learn.

    Inverse: parent_of and child_of, works_for and employs. Symmetric: married_to and sibling_of.
    Composed: grandparent_of is parent_of twice, and citizen_of is lives_in and then located_in.
    """
    random = np.random.default_rng(0)
    towns = _names(("Port", "Upper", "Lake", "Fort"), ("Alder", "Brine", "Corry", "Dunlin"), TOWNS, random)
    country = dict(zip(towns, itertools.cycle(COUNTRIES), strict=False))
    triples = [(town, "located_in", country[town]) for town in towns]
    triples += [(f"{town} {trade}", "based_in", town) for town in towns for trade in TRADES]
    for surname, town in zip(FAMILY.split(), itertools.cycle(towns), strict=False):
        ties = list(_family((f"{given} {surname}" for given in random.permutation(GIVEN.split())), random))
        triples += ties
        for person in dict.fromkeys(head for head, _, _ in ties):
            employer = f"{town} {random.choice(TRADES)}"
            triples += [(person, "lives_in", town), (person, "citizen_of", country[town])]
            triples += [(person, "works_for", employer), (employer, "employs", person)]
    note = "demo-graph is synthetic: its people, firms and places are invented."
    return Source({"triples": Sheet.of_triples("triples", triples)}, [note])


def _family(names: Iterator[str], random: np.random.Generator) -> Iterator[Triple]:
    """Three generations."""
    elders, children = [next(names), next(names)], [next(names), next(names)]
    yield from _household(elders, children)
    for child in children:
        couple = [child, next(names)]
        grandchildren = [next(names) for _ in range(random.integers(2, 4))]
        yield from _household(couple, grandchildren)
        yield from ((elder, "grandparent_of", young) for elder, young in itertools.product(elders, grandchildren))


def _household(couple: list[str], children: list[str]) -> Iterator[Triple]:
    for relation, group in (("married_to", couple), ("sibling_of", children)):
        yield from ((one, relation, other) for one, other in itertools.permutations(group, 2))
    for parent, child in itertools.product(couple, children):
        yield from ((parent, "parent_of", child), (child, "child_of", parent))


def _names(first: Sequence[str], second: Sequence[str], number: int, random: np.random.Generator) -> list[str]:
    """Distinct names of two parts."""
    pairs = list(itertools.product(first, second))
    return [" ".join(pairs[index]) for index in random.permutation(len(pairs))[:number]]
