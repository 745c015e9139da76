"""What a reader gets is what was given, or the value is refused."""

import dataclasses
import enum
import itertools
import json
import pickle
import sys
from collections import OrderedDict
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typing_extensions import TypedDict

from pumphouse import App, Client, InvalidInput, Job, NewJob
from pumphouse.model import payloads
from pumphouse.testing import Sandbox
from tests.support.properties import accepted, seeded

T = TypeVar("T")
ID = UUID(int=7)
BERLIN = ZoneInfo("Europe/Berlin")


class Colour(enum.Enum):
    RED = "red"


class Size(enum.StrEnum):
    LARGE = "large"


@dataclass
class Card:
    number: str


@dataclass
class Transfer:
    iban: str
    amount: Decimal = Decimal(0)


@dataclass
class GiftCard(Card):
    note: str = ""


@dataclass
class Voucher:
    number: str


class Order(msgspec.Struct, rename="camel"):
    paid_by: Annotated[list[Card | Transfer], msgspec.Meta(min_length=1)]


class Basket(TypedDict):
    first: Card | Transfer
    second: NotRequired[Card | Transfer]


@dataclass
class Box(Generic[T]):
    item: T


@dataclass
class Delivery(Box[date]):
    paid_by: Card | Transfer


@dataclass
class Sum:
    left: "Sum | Product | int"
    sign: Literal["+"] = "+"


@dataclass
class Product:
    left: "Sum | Product | int"
    sign: Literal["*"] = "*"


@dataclass
class Cents:
    amount: int

    def __post_init__(self):
        self.amount *= 100


@dataclass(eq=False)
class ByIdentity:
    extra: Any


@dataclass
class Uncompared:
    extra: Any = field(compare=False)


class Pair(NamedTuple):
    day: date
    extra: Any


@attrs.define
class Tagged:
    tags: set[str]


class Aliased(pydantic.BaseModel):
    dry_run: bool = pydantic.Field(False, serialization_alias="dryRun")


class Excluded(pydantic.BaseModel):
    dry_run: bool = pydantic.Field(False, exclude=True)


class Prefixed(pydantic.BaseModel):
    path: Annotated[str, pydantic.AfterValidator(lambda path: f"/srv/{path}")]


class Computed(pydantic.BaseModel, extra="forbid"):
    side: int
    _cache: int = 0

    @pydantic.computed_field
    def area(self) -> int:
        return self.side**2


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class Loose(pydantic.BaseModel, extra="allow"):
    pass


def with_cache():
    model = Computed(side=2)
    model._cache = 1
    return model


def reordered():
    ordered = OrderedDict(a=1, b=2)
    ordered.move_to_end("a")
    return ordered


def handler_for(annotation, app=None):
    def handler(job):
        received.append(job.args)

    received = handler.received = []
    handler.__annotations__["job"] = Job[annotation]
    return (app or App()).handler("typed")(handler)


def received(annotation, value):
    handler = handler_for(annotation)
    with Sandbox(handler.app) as sandbox:
        handler.enqueue(value)
        sandbox.drain()
    return handler.function.received[0]


def deep_expression():
    expression = 1
    for cls in [Sum, Product] * 20:
        expression = cls(expression)
    return expression


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (dict[int, int], {1: 2}),
        (tuple[int, set[bytes], Colour], (1, {b"\0"}, Colour.RED)),
        (Card | Transfer, Card("1")),
        (Card | Transfer | None, Transfer("DE", Decimal("1.10"))),
        (Card | GiftCard, Card("1")),
        (Card | GiftCard, GiftCard("1")),
        (dict[UUID, tuple[Card | Transfer, ...]], {ID: (Card("1"), Transfer("DE"))}),
        (Order, Order([Transfer("DE"), Card("1")])),
        (Basket, {"first": Card("1")}),
        (Box[Card | Transfer], Box(Transfer("DE"))),
        (Box[Computed | Aliased], Box(Computed(side=2))),
        (Delivery, Delivery(date(2030, 1, 2), Card("1"))),
        (Order | Computed, Order([Card("1")])),
        (Sum | Product, deep_expression()),
        (Pair, Pair(date(2030, 1, 2), [1])),
        (Tagged, Tagged({"a"})),
        (Computed, Computed(side=2)),
        (Aliased, Aliased()),
        (datetime, datetime(2030, 1, 2, tzinfo=BERLIN)),
        (Any, [Size.LARGE, 2**200, -0.0]),
    ],
)
def test_handler_receives_what_was_enqueued(annotation, value):
    assert received(annotation, value) == value


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (Any, [ID, Decimal("1.10"), date(2030, 1, 2)], [str(ID), "1.10", "2030-01-02"]),
        (Box[Any], Box({"id": ID}), Box({"id": str(ID)})),
        (Loose, Loose(other=ID), Loose(other=str(ID))),
        (Transfer, {"iban": "DE", "amount": "1e3"}, Transfer("DE", Decimal(1000))),
        (Order, {"paidBy": [{"iban": "DE"}]}, Order([Transfer("DE")])),
    ],
)
def test_only_text_in_an_untyped_place_and_a_dict_for_a_record_change(annotation, value, expected):
    assert received(annotation, value) == expected


def test_field_with_a_name_outside_ascii_is_read_by_a_worker_that_never_wrote_it():
    parcel = dataclasses.make_dataclass("Parcel", [("größe", int, 0)])
    assert payloads.PayloadType(list[parcel]).decode('[{"größe": 3}]') == [parcel(3)]


def test_job_annotation_may_be_wrapped():
    def handler(job: Annotated[Job[Card], "a note"]): ...

    assert App().handler("k")(handler).args_type.annotation is Card


@pytest.mark.skipif(sys.version_info < (3, 12), reason="The `type` statement needs Python 3.12.")
def test_type_statement_may_name_itself_or_the_job():
    scope = {"Job": Job, "Card": Card, "__name__": __name__}
    exec(
        "type Tree[T] = dict[str, Tree[T]] | T\n"
        "type Json = dict[str, Json] | list[Json] | str | int\n"
        "type Parcel = Job[tuple[Json, Tree[Card]]]\n"
        "def handler(job: Parcel): ...",
        scope,
    )
    handler, value = App().handler("k")(scope["handler"]), ({"a": [1, {}]}, {"b": Card("1")})
    assert handler.args_type.decode(handler.encode(value).text) == value


def test_large_value_of_exact_types_is_not_decoded():
    wanted = payloads.PayloadType(dict[str, list[Transfer | None]])
    wanted.decode = None
    assert payloads.encode({"a": [Transfer("DE"), None] * 500}, "args", wanted)


@pytest.mark.parametrize(
    ("annotation", "usual", "odd", "message"),
    [
        (Card, Card("1"), Card(ID), "args[500].number of type UUID"),
        (Card, Card("1"), GiftCard("1"), "args[500] of type GiftCard"),
        (Cents, Cents(0), Cents(1), "args[500].amount would arrive with another value"),
        (dict[str, int], {"a": 1}, {1: 1}, "args[500][1] would be lost"),
        (Annotated[int, msgspec.Meta(gt=0)], 10_000, 0, "would not fit"),
        (float, 1.7e308, float("inf"), "inf is not a JSON number"),
        (Any, {"a": 1.5}, {"a": float("nan")}, "nan is not a JSON number"),
        (Any, {"a": 1}, {1: 1}, "args[500][1] would be lost"),
        (Any, [1, "a"], [1, ("a",)], "args[500][1] of type tuple"),
    ],
)
def test_one_odd_member_of_a_large_value_is_found(annotation, usual, odd, message):
    handler = handler_for(list[annotation])
    handler.encode([usual] * 500)
    with pytest.raises(InvalidInput) as refusal:
        handler.encode([usual] * 500 + [odd])
    assert message in str(refusal.value)


def test_time_in_a_repeated_hour_keeps_its_moment():
    moment = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=BERLIN)
    assert received(datetime, moment).timestamp() == moment.timestamp()


def test_number_keeps_its_digits_inside_a_union():
    text = '{"iban": "DE", "amount": 1234567890.12345678901234}'
    decoded = payloads.PayloadType(Card | Transfer).decode(text)
    assert decoded.amount == Decimal("1234567890.12345678901234")


LOST_WITH_ANY_READER = [
    (Aliased(dry_run=True), "args.dry_run would arrive with another value"),
    (Excluded(dry_run=True), "args.dry_run would arrive with another value"),
    (Prefixed(path="a"), "args.path would arrive with another value"),
    (Cents(1), "args.amount would arrive with another value"),
    (with_cache(), "args._cache would arrive with another value"),
    (Login(password="hunter2"), "args.password would be masked"),
    (Loose(other=(1,)), "args.other of type tuple would arrive as list"),
    (Card(ID), "args.number of type UUID would arrive as str"),
    (ByIdentity((1,)), "args.extra of type tuple"),
    (Uncompared({1}), "args.extra of type set"),
    (Box(b"a"), "args.item of type bytes"),
]


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        *((type(value), value, message) for value, message in LOST_WITH_ANY_READER),
        (Card, "text", "args would not fit the annotation: Expected `object`"),
        (Card, GiftCard("1"), "of type GiftCard would arrive as Card"),
        (Card, {"number": "1", "nmber": "2"}, "args.nmber would be lost"),
        (Aliased, {"dryRun": True}, "args.dryRun would be lost"),
        (Basket, {"first": Card("1"), "third": 1}, "args.third would be lost"),
        (Basket, {}, "missing required field `first`"),
        (Order, Order([]), "length >= 1"),
        (Card | Voucher, Voucher("1"), "fits both Card and Voucher"),
        (Any, Card("1"), "of type Card would arrive as dict"),
        (Any, {1: 2}, "the key 1, which is not a string"),
        (float, 2**53 + 1, "of type int would arrive as float"),
        (set[int], [1, 1], "of type list would arrive as set"),
        (float | None, float("nan"), "nan is not a JSON number"),
        (None, "text", "would arrive as NoneType"),
    ],
)
def test_args_that_would_change_are_refused_with_the_place(annotation, value, message):
    with pytest.raises(InvalidInput) as refusal:
        handler_for(annotation).encode(value)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        *LOST_WITH_ANY_READER,
        ({"a": [(1, 2)]}, "args.a[0] of type tuple"),
        ([Colour.RED], "of type Colour"),
        ([timedelta(1)], "of type timedelta"),
        (reordered(), "would lose its order"),
        ([time(1)], "of type time"),
        ({True: 1}, "a bool has no JSON form"),
        ({ID: 1}, "which is not a string"),
        (datetime(2030, 1, 2, tzinfo=timezone(timedelta(seconds=61))), "convert it to UTC"),
        ("\ud800", "surrogates not allowed"),
        (msgspec.Raw(b'"\\ud800"'), "cannot be stored as JSON"),
        (msgspec.Raw(b"1e999"), "out of range"),
    ],
)
def test_value_for_an_unknown_reader_is_refused_if_it_would_change(value, message):
    with pytest.raises(InvalidInput) as refusal:
        payloads.encode(value)
    assert message in str(refusal.value)


async def test_every_way_to_enqueue_refuses_and_stores_nothing():
    handler, bad = handler_for(Aliased), Aliased(dry_run=True)
    app = handler.app
    with Sandbox(app) as sandbox:
        client = sandbox.client
        for offer in [
            lambda: handler.enqueue("text"),
            lambda: client.enqueue_many([handler.new(), handler.new("text")]),
            lambda: client.enqueue_stream([pickle.loads(pickle.dumps(handler.new("text")))]),
            lambda: app.schedule("s", "@daily", handler, args="text"),
            lambda: app.schedule("s", "@daily", "typed", args="text"),
            lambda: client.enqueue("typed", bad),
            lambda: client.enqueue_many([NewJob("typed", bad)]),
            lambda: client.set_schedule("s", "@daily", "typed", args=bad),
            lambda: Job(1, "typed", "default", 1, {}).progress(bad),
        ]:
            with pytest.raises(InvalidInput, match="would"):
                offer()
        with pytest.raises(InvalidInput, match="would"):
            await handler.enqueue_async("text")
        assert (sandbox.enqueued(), client.schedules()) == ([], [])


def test_schedule_of_a_handler_keeps_typed_args():
    handler = handler_for(dict[int, set[int]])
    handler.app.schedule("s", "@daily", handler, args={1: {2}})
    [schedule] = handler.app.declarations.schedules
    assert handler.args_type.decode(payloads.encode(schedule.args)) == {1: {2}}


def test_result_reaches_a_child_as_returned_or_fails_its_job():
    app = App()
    results = {"plain": [2**70, {"b": 1.0, "a": "\0"}], "record": Card("1"), "tuple": (1, 2)}
    parent = app.handler("parent")(lambda job: results[job.args])
    child = app.handler("child")(lambda job: [each.result for each in job.client.parents(job.id)])
    with Sandbox(app) as sandbox:
        plain, record, refused = map(parent.enqueue, results)
        child_id = child.enqueue(depends_on=[plain, record])
        sandbox.drain(raise_errors=False)
        assert sandbox.client.get(child_id).result == [results["plain"], {"number": "1"}]
        assert "results of type tuple" in sandbox.client.get(refused).error


def test_every_store_keeps_numbers_text_and_the_order_of_keys(url):
    value = {"b": [2**200, -(2**63) - 1, 1.0, -0.0, 5e-324, 1.7976931348623157e308], "a\0": "\0😀"}
    with Client(url) as client:
        ids = client.enqueue_many(
            [NewJob("k", value), NewJob("k", msgspec.Raw(b'{"a": 1,\n"a": 2}'))]
        )
        client.set_schedule("s", "@yearly", "k", args=value)
        assert json.dumps(client.get(ids[0]).args) == json.dumps(value)
        assert json.dumps(client.schedules()[0].args) == json.dumps(value)
        assert client.get(ids[1]).args == {"a": 2}


# A shape is an annotation and a strategy for its values.
ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=5, minutes=30))])
SAFE_LEAVES = [
    (int, st.integers()),
    (float, st.floats(allow_nan=False, allow_infinity=False)),
    (str, st.text(max_size=4)),
    (bool, st.booleans()),
    (UUID, st.uuids()),
    (Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
    (date, st.dates()),
    (datetime, st.datetimes(timezones=ZONES)),
    (Colour, st.just(Colour.RED)),
    (frozenset[int], st.frozensets(st.integers(), max_size=2)),
]
ODD_VALUES = st.sampled_from(
    [None, (1,), {1: 2}, {3}, b"\xff", timedelta(1), Card("1"), float("inf"), "\ud800", "1", 1.5]
) | st.one_of(values for _, values in SAFE_LEAVES)
RISKY_LEAVES = [
    (
        Box[Any],
        ODD_VALUES.filter(lambda each: not isinstance(each, date | Decimal | UUID)).map(Box),
    ),
    (bytes, st.binary(max_size=2)),
    (Aliased, st.builds(Aliased, dry_run=st.booleans())),
    (Excluded, st.builds(Excluded, dry_run=st.booleans())),
    (Card, st.sampled_from([Card("1"), GiftCard("1"), Card(1)])),
    (Cents, st.builds(Cents, st.integers(0, 1))),
    *((annotation, ODD_VALUES) for annotation, _ in SAFE_LEAVES),
]
RECORD_MAKERS = [
    lambda name, types: dataclasses.make_dataclass(name, types.items()),
    lambda name, types: msgspec.defstruct(name, list(types.items())),
    lambda name, types: pydantic.create_model(name, **{key: (types[key], ...) for key in types}),
    TypedDict,
]
_numbers = itertools.count()


def record_of(make, shapes):
    # Every record has keys of its own, so that a union can tell its members apart.
    members = {f"field{next(_numbers)}": shape for shape in shapes}
    try:
        cls = make("Record", {key: shape[0] for key, shape in members.items()})
    except pydantic.PydanticUserError:  # A model cannot hold a Struct.
        return record_of(RECORD_MAKERS[0], shapes)
    build = getattr(cls, "model_construct", cls)  # A model can be given wrong values too.
    values = st.fixed_dictionaries({key: shape[1] for key, shape in members.items()})
    return cls, values.map(lambda fields: build(**fields))


def union_of(one, other):
    return one[0] | other[0], one[1] | other[1]


def shapes_of(leaves, any_union):
    def around(inner):
        records = st.builds(
            record_of, st.sampled_from(RECORD_MAKERS), st.lists(inner, min_size=1, max_size=3)
        )
        members = inner if any_union else records
        return st.one_of(
            records,
            st.builds(union_of, members, members),
            inner.map(lambda shape: (list[shape[0]], st.lists(shape[1], max_size=2))),
            inner.map(lambda shape: (tuple[shape[0], str], st.tuples(shape[1], st.just("a")))),
            inner.map(lambda shape: (dict[int, shape[0]], shape[1].map(lambda each: {1: each}))),
        )

    return st.recursive(st.sampled_from(leaves), around, max_leaves=6)


@settings(seeded, max_examples=150)
@given(shapes_of(SAFE_LEAVES, any_union=False), st.data())
def test_any_value_of_a_supported_annotation_arrives_equal(shape, data):
    handler, value = handler_for(shape[0]), data.draw(shape[1])
    assert handler.args_type.decode(handler.encode(value).text.decode()) == value


@settings(seeded, max_examples=300)
@given(shapes_of(SAFE_LEAVES[:4] + RISKY_LEAVES, any_union=True), st.data())
def test_any_value_arrives_equal_or_is_refused(shape, data):
    handler, value = handler_for(shape[0]), data.draw(shape[1])
    if encoded := accepted(handler.encode, value):
        arrived = handler.args_type.decode(encoded.text.decode())
        assert arrived == value
    many = handler_for(list[shape[0]])  # A large value is checked in another way.
    if encoded := accepted(many.encode, [value] * 100):
        assert many.args_type.decode(encoded.text) == [value] * 100


@seeded
@given(
    st.recursive(
        ODD_VALUES, lambda inner: st.lists(inner, max_size=2) | st.tuples(inner), max_leaves=4
    )
)
def test_any_result_is_read_equal_or_as_its_usual_text_or_is_refused(value):
    def expected(each):
        if isinstance(each, list):
            return list(map(expected, each))
        is_converted = isinstance(each, date | Decimal | UUID | Card)
        return msgspec.to_builtins(each) if is_converted else each

    if text := accepted(payloads.encode, value, "result"):
        assert payloads.decode(text.decode()) == expected(value)


@pytest.mark.parametrize("option", [{"serialization_alias": "dryRun"}, {"exclude": True}])
def test_given_value_that_the_json_drops_is_refused_though_it_equals_the_default(option):
    model = pydantic.create_model("Run", dry_run=(bool, pydantic.Field(True, **option)))

    with pytest.raises(InvalidInput, match="dry_run would arrive with another value"):
        payloads.encode(model(dry_run=True), wanted=payloads.PayloadType(model))
    assert payloads.encode(model(), wanted=payloads.PayloadType(model))


def test_model_gets_every_digit_of_a_json_number_for_its_decimal():
    model = pydantic.create_model("Pay", amount=(Decimal, ...), share=(float, ...))
    text = '{"amount": 12345678901234567.89, "share": 0.33333333333333333333}'

    arrived = payloads.PayloadType(model).decode(text)

    assert (arrived.amount, arrived.share) == (Decimal("12345678901234567.89"), 1 / 3)
