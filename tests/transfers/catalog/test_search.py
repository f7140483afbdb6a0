import fnmatch
import random
from datetime import UTC, datetime

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from transfers.catalog import index, metadata, updates
from transfers.catalog.errors import Refused
from transfers.catalog.search import Search, planner, query, scope
from workflows.datasets import actions
from workflows.formats.catalog import registration


def register(owner, *datasets):
    keys = [{"folder": "/d", "data_type": "T", "resource": f"/f/{at}", **each} for at, each in enumerate(datasets)]
    return actions.register(owner, owner, [registration(each, "SLAC") for each in keys])


def names(filter="", paths=(), sort=()):
    return " ".join(dataset.name for dataset in Search(paths, filter, sort))


OPERATORS = {
    "nRun == 2": "b",
    "nRun = 2.0": "b",
    "nRun eq '2'": "b",
    "nRun IS 2L": "b",
    "nRun != 2": "a C",
    "nRun ne 2": "a C",
    "nRun < 2": "a",
    "nRun<=2": "a b",
    "nRun > 2": "C",
    "nRun >= 2": "b C",
    "nRun lt 2 or nRun gt 2": "a C",
    "nRun le 2 and nRun ge 2": "b",
    "nRun in (-1.5, 2)": "a b",
    "nRun not in (2)": "a C",
    "nRun in 2:9007199254740993": "b C",
    "nRun in (2 -> 9007199254740992)": "b",
    "nRun in -2->2": "a b",
    "nRun not in 0 to 5": "a C",
    "nRun == null": "d_[1]%",
    "nRun is not null": "a b C",
    "sKind == 'raw'": "a",
    """sKind == "it's \\"so\\"" """: "C",
    "sKind =~ 'r*'": "a",
    "sKind matches '?aw'": "a b",
    "sKind !~ 'r*'": "b C",
    "Name =~ 'c'": "",
    "name =~ '*_[1]%'": "d_[1]%",
    "name =~ '_*' || name =~ '%*'": "",
    "tStart > d'2014-02-01'": "b",
    "tStart == '2014-02-01T01:00+01:00'": "a",
    "tStart in d'2014-01-01':d'2014-02-01'": "a",
    "created > d'2001-01-01' && DataType == 'MERIT'": "b",
    "run == 7": "a b",
    "run > 0": "b",
    "size > 9.5": "a",
    "size in (10.5, 3)": "b",
    "size != 3": "a",
    "size == null && scanStatus == 'UNSCANNED' && superseded == false": "C d_[1]%",
    "metadata.size == 'XL'": "C",
    "resource == '/f/1' && owner == 'owner' && site == 'SLAC' && versionId == 0": "b",
    "resource =~ '*/2'": "C",
    "nRun == 2 || nRun < 0 && sKind == 'raw'": "a b",
    "(nRun == 2 || nRun < 0) && sKind == 'raw'": "a",
    "\ufeff nRun\t==\r\n2 ": "b",
    "index == 1 or order == 1 or notes == 1": "",
}


def test_every_operator_means_what_the_manual_says(owner):
    register(
        owner,
        {"name": "a", "size": 10, "metadata": "nRun=-1.5:sKind=raw:tStart=2014-02-01 00:00:00:run=7"},
        {
            "name": "b",
            "size": 3,
            "data_type": "MERIT",
            "metadata": {"nRun": 2, "sKind": "Raw", "tStart": "2015-01-01", "run": 7},
        },
        {"name": "C", "metadata": {"nRun": 2**53 + 1, "sKind": 'it\'s "so"', "size": "XL"}},
        {"name": "d_[1]%"},
    )
    assert {text: names(text) for text in OPERATORS} == OPERATORS


@pytest.mark.once
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nRun >", "character 7: expected a value (text goes in quotes), not the end"),
        ("DataType == MERIT", "character 13: expected a value (text goes in quotes), not 'MERIT'"),
        ("nRun 5", "character 6: expected an operator such as ==, not '5'"),
        ("a == 1 b == 2", "character 8: expected && or ||, not 'b'"),
        ("(a == 1", "character 8: expected &&, || or ), not the end"),
        ("a == 1 &&", "character 10: expected the name of a field"),
        ("a in (1, 2", "character 11: expected a comma or )"),
        ("a in 1", "character 7: expected the rest of a range"),
        ("a == 'x", "character 6: this quote is never closed"),
        ("a == d'yesterday'", "character 6: d'yesterday' is not an ISO 8601 date"),
        ("size == 'big'", "character 9: size is a number, not 'big'"),
        ("size > 1e30", "character 8: 1e30 is too large"),
        ("nRun > 1e999", "character 8: 1e999 is too large"),
        ("size =~ '1*'", "character 9: size is a number, which no pattern matches"),
        ("a < null", "character 5: null goes only with == and !="),
        ("a == '\0'", "character 7: '\\x00' is not valid text"),
        ("a == 1 && (b == 1 || (" * 6 + "c == 1" + "))" * 6, "can nest at most 10 deep"),
        (" or ".join(["a == 1"] * 101), "character 1001: a query can have at most 100 comparisons"),
        ("(" * 20_001, "longer than 20000 characters"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_bad_query_is_refused_with_the_place(text, message):
    with pytest.raises(Refused) as refusal:
        query.parse(text)
    assert message in str(refusal.value)


def test_queries_at_the_limits_run(owner):
    register(owner, {"name": "a", "metadata": {"k0": 1, "nRun": 2999}})
    assert names(" or ".join(f"k{at} == 1" for at in range(100))) == "a"
    assert names("k0 == 1 && (k1 not in 1:2 || (" * 4 + "k0 == 1 && (k2 !~ 'x' || k0 != 2)" + "))" * 4) == "a"
    assert names(f"nRun in ({','.join(map(str, range(3000)))})") == "a"
    assert names("(" * 5000 + "k0 == 1" + ")" * 5000) == "a"


@pytest.mark.once
@given(*[st.integers(-(10**29), 10**29) | st.floats(allow_nan=False, allow_infinity=False, width=16)] * 2)
@example(-1.2, -1.25)
@example(100, 100.0)
@example(5e-324, 1e308)
def test_sort_keys_compare_as_numbers_do(a, b):
    first, second = metadata.sort_key(a), metadata.sort_key(b)
    assert (first < second, first == second) == (a < b, a == b)


@pytest.mark.parametrize("few", [0, 200])
def test_wildcards_in_paths(owner, monkeypatch, few):
    monkeypatch.setattr(scope, "FEW", few)
    places = {"a": "/D", "b": "/D/x", "c": "/D/x/raw", "d": "/D/y/z/raw", "e": "/D2", "f": "/d"}
    register(
        owner,
        *({"name": name, "folder": folder} for name, folder in places.items()),
        {"name": "g", "folder": "/D", "group": "raw", "resource": "/g"},
    )
    expected = {
        "/D": "a",
        "/D/": "a",
        "/D/*": "b g",
        "/D/*$": "b",
        "/D/*^": "g",
        "/D/**": "a b c d g",
        "/D/**$": "a b c d",
        "/**^": "g",
        "/D/*/raw": "c",
        "/D/**/r?w": "c d g",
        "/D*": "a e",
        "/*/**/z/*": "d",
        "/": "",
    }
    assert {path: names(paths=[path]) for path in expected} == expected
    assert names(paths=["/d", "/D/x"]) == "b f"
    with pytest.raises(Refused, match="there is no folder or group /E"):
        names(paths=["/E/**"])


CONDITIONS = {
    "nRun < 9": lambda it: it.get("nRun", 99) < 9,
    "nRun >= 3": lambda it: it.get("nRun", -1) >= 3,
    "nRun == null": lambda it: "nRun" not in it,
    "sKind == 'a'": lambda it: it.get("sKind") == "a",
    "sKind != 'b'": lambda it: it.get("sKind", "b") != "b",
    "size > 2": lambda it: it.get("size", 0) > 2,
    "size == null": lambda it: "size" not in it,
    "dataType == 'X'": lambda it: it["dataType"] == "X",
    "name =~ '*1*'": lambda it: fnmatch.fnmatch(it["name"], "*1*"),
    "name =~ 'n2*'": lambda it: it["name"].startswith("n2"),
}


def model_order(datasets, sort):
    datasets = datasets[::-1] if sort and sort[-1].startswith("-") else datasets
    for key in reversed(sort):
        name = key.lstrip("-")
        valued = sorted((it for it in datasets if name in it), key=lambda it: it[name], reverse=key != name)
        datasets = valued + [it for it in datasets if name not in it]
    return datasets


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(8))
def test_every_plan_pages_as_a_simple_model_does(owner, monkeypatch, seed):
    for module in (index, planner):
        monkeypatch.setattr(module, "BLOCK_SIZE", 4)
    chance, datasets, keys = random.Random(seed), [], []
    # Roughly in order, so that some blocks can be skipped.
    for number in sorted(chance.sample(range(100), 40), key=lambda number: number + chance.randrange(20)):
        optional = {
            "nRun": number // 10 + chance.randrange(3),
            "sKind": chance.choice("abc"),
            "size": chance.randrange(5),
        }
        optional["tStart"] = datetime(2020, 1, chance.randint(1, 4), tzinfo=UTC)
        it = {name: value for name, value in optional.items() if chance.random() < 0.8}
        items = {name: metadata.to_json(value) for name, value in it.items() if name != "size"}
        it |= {
            "scanStatus": "UNSCANNED",
            "name": f"n{number}",
            "dataType": chance.choice("XY"),
            "folder": chance.choice(["/d", "/d/e"]),
        }
        datasets.append(it)
        keys.append(
            {"data_type": it["dataType"], "metadata": items, **{k: it.get(k) for k in ("name", "folder", "size")}}
        )
    # The spans have to take in later versions.
    register(owner, *({**each, "metadata": {"nRun": 5}} for each in keys))
    versions = register(owner, *keys)
    # Whole blocks among them.
    superseded = {*range(start := chance.randrange(30), start + 10), *chance.sample(range(40), 4)}
    updates.supersede([versions[at].id for at in superseded])
    for _ in range(40):
        with_superseded = chance.random() < 0.3
        monkeypatch.setattr(planner, "STEPS", [(chance.choice([1, 1, 50]), chance.choice([0, 0, 15, 50]))])
        for budget in ("MORE_BLOCKS", "MORE_BLOCKS_THAN_SCAN"):
            monkeypatch.setattr(planner, budget, chance.choice([0, 2, 20]))
        alternatives = [chance.sample(list(CONDITIONS), chance.randint(1, 2)) for _ in range(chance.randint(0, 2))]
        fields = chance.sample(
            ["name", "size", "dataType", "nRun", "sKind", "tStart", "scanStatus"], chance.randint(0, 3)
        )
        sort, folder = [chance.choice(["", "-"]) + name for name in fields], chance.choice(["", "/d"])
        text = " || ".join(map(" && ".join, alternatives))
        matching = [
            it
            for at, it in enumerate(datasets)
            if folder in ("", it["folder"])
            and (with_superseded or at not in superseded)
            and any(all(CONDITIONS[each](it) for each in terms) for terms in alternatives or [[]])
        ]
        search, size = Search([folder or "/d/**"], text, sort, superseded=with_superseded), chance.choice([4, 11])
        pages = [search.page(size)]
        while pages[-1].next:
            pages.append(search.page(size, pages[-1].next))
        found = [dataset.name for page in pages for dataset in page.datasets]
        assert found == [it["name"] for it in model_order(matching, sort)], (text, sort, folder, planner.STEPS)


def test_a_cursor_serves_only_its_own_sort(owner):
    register(owner, {"name": "a"}, {"name": "b"})
    cursor = Search(sort=["created"]).page(1).next
    assert [each.name for each in Search(sort=["created"]).page(1, cursor).datasets] == ["b"]
    for other in (cursor, "nonsense"):
        with pytest.raises(Refused, match="cursor"):
            Search(sort=["name"]).page(1, other)
