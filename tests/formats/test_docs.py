import re
from pathlib import Path

import pytest


@pytest.mark.parametrize("page", ["avro", "codecs", "protobuf", "schema-registry"])
def test_the_examples_run(page):
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})
