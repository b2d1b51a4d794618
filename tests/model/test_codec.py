from __future__ import annotations

import json
import random
from dataclasses import dataclass, field
from typing import Literal

import pytest

from fabricheck.model.codec import DecodeError, decode, encode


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
