from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from kpipe_confluent_sr import SchemaRegistry
from kpipe_protobuf import Catalog
from tests.bed.jars import KafkaUnavailable
from tests.bed.registry import Apicurio, StandInRegistry
from tests.formats.samples import PROTO_FILES, protoc


@pytest.fixture
def stand_in():
    with StandInRegistry() as registry:
        yield registry


@pytest.fixture
def resolver(stand_in):
    return SchemaRegistry(stand_in.url)


@pytest.fixture(scope="session")
def real_registry():
    """The URL of an Apicurio Registry that the whole run shares: use unique subjects."""
    with ExitStack() as stack:
        try:
            url = stack.enter_context(Apicurio()).url
        except KafkaUnavailable as error:
            pytest.skip(str(error))
        yield url


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """The sample Protobuf types as attributes, and their descriptor set as `file`."""
    file = protoc(tmp_path_factory.mktemp("proto"), PROTO_FILES)
    classes = {name.rpartition(".")[2]: cls for name, cls in Catalog(file).items()}
    return SimpleNamespace(file=file, **classes)
