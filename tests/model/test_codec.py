from __future__ import annotations

import json
import random
from dataclasses import dataclass, field
from typing import Literal

import pytest

from fabricheck.agent.wire import in_columns
from fabricheck.model.codec import DecodeError, decode, decode_columns, encode


@dataclass(frozen=True)
class Leaf:
    name: str
    level: Literal["low", "high"] = "low"
    rate: float | None = None


@dataclass(frozen=True)
class Tree:
    leaves: tuple[Leaf, ...]
    pair: tuple[int, str] = (0, "")
    by_number: dict[int, Leaf | None] = field(default_factory=dict)


@pytest.mark.parametrize("seed", range(20))
def test_a_value_survives_json(seed):
    rng = random.Random(seed)
    leaves = tuple(
        Leaf(chr(rng.randrange(1, 9999)), "high", rng.choice([None, rng.random()])) for _ in range(3)
    )
    tree = Tree(leaves, (seed, "x"), {-seed: rng.choice([None, *leaves])})
    assert decode(Tree, json.loads(json.dumps(encode(tree)))) == tree


@pytest.mark.parametrize("seed", range(20))
def test_records_in_columns_decode_as_they_do_one_by_one(seed):
    rng = random.Random(seed)
    keys = rng.choice([("name", "level", "rate"), ("rate", "level", "name"), ("name", "rate")])
    choices = {"name": ["a", "b"], "level": ["low", "high"], "rate": rng.sample([None, 1, 2.5], 2)}
    records = [{key: rng.choice(choices[key]) for key in keys} for _ in range(rng.randrange(2, 6))]
    assert decode_columns(Leaf, in_columns(records)) == [decode(Leaf, record) for record in records]


@pytest.mark.parametrize("records", [[{"a": 1}], [{"a": 1}, {"b": 1}], [{"a": 1}, None], [{}, {}], [1, 2]])
def test_records_that_make_no_table_stay_as_they_are(records):
    assert in_columns(records) == records


def test_a_wrong_value_in_a_column_is_refused():
    with pytest.raises(DecodeError, match=r"Leaf\.rate should be a number"):
        decode_columns(Leaf, {"name": ["a", "b"], "level": ["low", "low"], "rate": [None, "fast"]})


def test_fields_can_be_added_in_either_direction():
    assert decode(Leaf, {"name": "a", "from_the_future": 1}) == Leaf("a")


def test_what_json_cannot_hold_becomes_null():
    assert encode([float("nan"), float("inf")]) == [None, None]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({}, "Tree.leaves is missing"),
        ({"leaves": [{"name": 1}]}, r"Tree.leaves\[0\].name should be str"),
        ({"leaves": [{"name": "a", "level": "mid"}]}, "'low' or 'high'"),
        ({"leaves": [], "pair": [True, ""]}, "should be int"),
        ({"leaves": [], "pair": [1]}, "2 items"),
        ({"leaves": [], "by_number": {"x": None}}, "integer keys"),
    ],
)
def test_a_wrong_shape_is_refused_with_its_path(value, message):
    with pytest.raises(DecodeError, match=message):
        decode(Tree, value)
