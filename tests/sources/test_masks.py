"""A pydantic secret is never stored as its mask."""

from typing import Any

import pydantic
import pytest

import kpipe
from kpipe_avro import Avro
from kpipe_json import JsonFormat
from tests.formats.samples import record
from tests.sources.runs import finish, noting_errors


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


@pydantic.dataclasses.dataclass
class LoginDataclass:
    password: pydantic.SecretStr


class Revealed(Login):
    @pydantic.field_serializer("password")
    def reveal(self, secret):
        return secret.get_secret_value()


class Pin(pydantic.Secret[int]):
    def _display(self):
        return "####"


@pytest.mark.parametrize("model", [Login, LoginDataclass, Revealed])
@pytest.mark.parametrize("format", [None, Avro(record(password="string"))], ids=["json", "avro"])
def test_kafka_gets_the_real_value_or_nothing(kafka, topic_of, model, format):
    topic, out = topic_of([{"password": "hunter2"}]), kafka.topic()
    stream, errors = noting_errors(kpipe.json(topic, kafka.config(), model=model).filter(bool))
    finish(stream.to_kafka(out, format=format))
    written = [message.value() for message in kafka.read(out)]
    if model is Revealed:
        assert (errors, [b"hunter2" in value for value in written]) == ([], [True])
    else:
        [error] = errors
        assert "`$.password` is a secret" in error
        assert "hunter2" not in error
        assert written == []


@pytest.mark.parametrize(
    ("kind", "value", "path"),
    [
        (list[Login], [{"password": "x"}], "field.0.password"),
        (dict[str, pydantic.SecretBytes], {"a": b"x"}, "field.a"),
        (Pin | None, 1234, "field"),
        (Any, pydantic.SecretStr("x"), "field"),
    ],
)
def test_a_secret_is_found_wherever_it_is(kind, value, path):
    holder = pydantic.create_model("Holder", field=(kind, ...))(field=value)
    with pytest.raises(kpipe.Reject, match=f"{path}` is a secret"):
        JsonFormat().encode(holder)
