"""Recording a value neither changes it nor depends on the run."""

from dataclasses import dataclass

import pytest
from pydantic import BaseModel, Field

from workbench.core.jsondata import to_json

TAGS = [f"tag{number}" for number in range(10)]


@dataclass
class Holder:
    held: object


class Model(BaseModel):
    inner: object = Field(alias="held")


@pytest.mark.parametrize(
    ("hold", "key"),
    [
        (lambda value: [value], 0),
        (lambda value: (value,), 0),
        (lambda value: {1: value}, "1"),
        (Holder, "held"),
    ],
)
def test_a_nested_set_is_sorted_and_a_nested_iterator_is_not_used_up(hold, key):
    assert to_json(hold(set(TAGS)))[key] == TAGS
    to_json(hold(lines := iter(TAGS)))
    assert list(lines) == TAGS


def test_a_set_in_a_pydantic_model_is_sorted():
    assert to_json(Model(held=[Model(held=set(TAGS))])) == {"held": [{"held": TAGS}]}


def test_a_value_that_holds_itself_is_recorded():
    order = {"id": 1}
    order["parent"] = order
    assert to_json({"order": order}) == {"order": "{'id': 1, 'parent': {...}}"}
