"""The data sets that have names, and where their publishers keep them."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import platformdirs

from kgzoo.data.options import Task

GITHUB = "https://raw.githubusercontent.com"
KBGAT = f"{GITHUB}/deepakn97/relationPrediction/157e09e0b6d8d4facbc2f90c9d1fdfb821d0ad4a/data"
RECBOLE = f"{GITHUB}/RUCAIBox/RecBole/7b02be5ec80a88310f2d04a27a82adfcbb5dc211/recbole/dataset_example"
KGCN = f"{GITHUB}/hwwang55/KGCN/2363ca2ddc66a79860629b2e0ec6ad23c57697c8/data"
KGAT = f"{GITHUB}/xiangwang1223/knowledge_graph_attention_network/c03737be46ac26a0b5431efe149828e982ffbbfb/Data"
KGAT_FILES = ("train.txt", "test.txt", "user_list.txt", "item_list.txt", "entity_list.txt", "relation_list.txt")


@dataclass(frozen=True)
class Entry:
    """A data set. `files` maps each file to its SHA-256, or to None where only the commit in `url` pins it."""

    name: str
    task: Task
    description: str
    credit: str
    url: str = ""
    files: dict[str, str | None] = field(default_factory=dict)
    # Values for the data options that the user leaves unset.
    defaults: dict[str, Any] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        root = os.environ.get("KGZOO_DATA") or platformdirs.user_cache_dir("kgzoo")
        return Path(root).expanduser() / self.name

    @property
    def missing(self) -> list[str]:
        """The files to download. An unpacked copy stands in for a zip file."""
        return [
            name
            for name in self.files
            if not any((self.folder / n).is_file() for n in (name, name.removesuffix(".zip")))
        ]

    @property
    def on_disk(self) -> bool:
        """Whether it loads with no download, as generated data always does."""
        return not self.missing


def _from_kbgat(folder: str, description: str, credit: str, **checksums: str) -> Entry:
    files: dict[str, str | None] = {f"{split}.txt": checksums[split] for split in sorted(checksums)}
    return Entry(folder.lower(), "link", description, credit, f"{KBGAT}/{folder}", files)


_ENTRIES = (
    Entry(
        "demo-films", "recommendation", "Synthetic viewers and films, with genres, directors and actors", "Generated"
    ),
    Entry("demo-graph", "link", "Synthetic families, employers and places", "Generated"),
    _from_kbgat(
        "umls",
        "6,529 triples between biomedical concepts",
        "Kok and Domingos 2007",
        train="873ef4925516b83e7f6f8cc02b4be51d848828710a7f65a956f0ac4a9e452f35",
        valid="025c98f8a4891e2a6582ec5b40ee0d904031edad9c52554522f4b7904820c98e",
        test="a7eb529a3d2810fcc96341ccc97c625a5e202f8389673aa6bd317eeebbb79014",
    ),
    _from_kbgat(
        "kinship",
        "10,686 kinship terms between Alyawarra people",
        "Alyawarra kinship, in the split of Lin et al. 2018",
        train="738612111a6acf0e39662bde24c7e72a4d1edf20931beea077da367dda689731",
        valid="c56f8630a583178b1e569f11a64aa535ae1ce0b0912d8b1e24716be2b37f04da",
        test="05e5733265761d55be9c05bfaff5a8d0808df46f9c1e9d66cc3f2fe114e43d88",
    ),
    _from_kbgat(
        "WN18RR",
        "93,003 triples from WordNet",
        "Dettmers et al. 2018",
        train="038612e783c215ee5f3ca9fbfca27b8d0739be1028fe4ee7c174aecf0b83d5df",
        valid="453ce7202afa58094a04d2b1560ee2b02660f1c260b32ce6651c8ccedd1028ab",
        test="0383bceaaa1096cf3c03ec021ed0048068e2355dbfc0239b292cefdac821cec5",
    ),
    _from_kbgat(
        "FB15k-237",
        "310,116 triples from Freebase",
        "Toutanova et al. 2015",
        train="6e4c2782169af21e9743f3b1d200886f5d595bf6bc504ec1351720949c5cdfae",
        valid="cf6309010852f6a8d47a45df830a426415d1ee6f7a3970a8376ff1fb81db4a5c",
        test="5711cf41623ceb4eacc50eb6108a3ca6565c7492e3caaf82a3e355cc660d1574",
    ),
    _from_kbgat(
        "NELL-995",
        "154,213 triples from NELL",
        "Xiong et al. 2017",
        train="826606112803d19cef310b45a908e6793d89c0ce99fed60d71a9c2095b71d8f6",
        valid="9c02548083036fd7ccc4ccec649a633fc3a58c544a0d28496cd751c35fef23a8",
        test="09984fa351609e449a4bef5dc45d8c358eb12e4e6aae4e11b9af9ba19b96e0ef",
    ),
    Entry(
        "ml-100k",
        "recommendation",
        "100,000 MovieLens ratings, with a Freebase graph",
        "GroupLens; KB4Rec",
        f"{RECBOLE}/ml-100k",
        {
            "ml-100k.inter": "4edb74e2a81178c2ba9ff381495f754f996c4aea351b1272ca36b43da0935eff",
            "ml-100k.item": "51d7cdf777ce5c0f5b32c1d947a4a81fe07d75e78abbe761e0cd4d0756064532",
            "ml-100k.kg": "200a0636fa07c218119a42e5bac7aa3e26e3665a6f919c1b22909bd412b14779",
            "ml-100k.link": "524dca2c3d62619688ab99b3ec53ea2acb9b64d38eafec3e02bdd0dc6bb7d948",
        },
        # Its rows are dated, but the published figures are for a split at random.
        {"split": "random"},
    ),
    Entry(
        "music",
        "recommendation",
        "21,173 Last.fm listens, in the KGCN papers' click protocol",
        "HetRec 2011 Last.fm; Wang et al. 2019",
        f"{KGCN}/music",
        {
            "item_index2entity_id.txt": "f9693bdde538f755d09b9931b0be662a98965e538658a00c2050912c0adf487b",
            "kg.txt": "f62bbc8f717c9f68e66dff6faeaa71025092acc11a0f1b4878b953eb05f946a9",
            "user_artists.dat": "254272fa721c3935e8be286d28c051b206844307128698ab4eaa41d483379416",
        },
        {"sample_negatives": True, "split": "rows", "valid_fraction": 0.2, "test_fraction": 0.2},
    ),
    Entry(
        "amazon-book",
        "recommendation",
        "847,733 Amazon book reviews, from the KGAT paper",
        "Wang et al. 2019",
        f"{KGAT}/amazon-book",
        {
            "entity_list.txt": "b03e9cb7eeab38756f0b10c06478a611201a7d42cb16acb8513624dda05270ca",
            "item_list.txt": "efea8518cd68e515584fdfbfca95f318b25ef551c64498c5935897c2b02e436f",
            "relation_list.txt": "50fe9c6560224b20d8ace78ae8ca0b8dad39248f6dc900f6744b633ba8c33f4b",
            "test.txt": "f47eff9d35fb95c07d74251a991478a84095ce6c5969b0dafcb4afe99fc716ec",
            "train.txt": "4d10106bb06a77e11df660429903c0067aeb85b86431807836b0d8b7edc30c38",
            "user_list.txt": "ae2e001d4e49fd82d4c7e25f950827a8be2fbd5c6f3a16dacb2d104edb32310e",
            "kg_final.txt.zip": None,
        },
    ),
    Entry(
        "last-fm",
        "recommendation",
        "3,034,796 Last.fm listens, from the KGAT paper",
        "Wang et al. 2019",
        f"{KGAT}/last-fm",
        dict.fromkeys((*KGAT_FILES, "kg_final.txt")),
    ),
    Entry(
        "yelp2018",
        "recommendation",
        "1,185,068 Yelp reviews, from the KGAT paper",
        "Wang et al. 2019",
        f"{KGAT}/yelp2018",
        dict.fromkeys((*KGAT_FILES, "kg_final.txt.zip")),
    ),
)
CATALOGUE = {entry.name: entry for entry in _ENTRIES}
