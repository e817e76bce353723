"""What the database says about a table."""

from typing import Literal, NamedTuple

from kpipe import ConfigError
from kpipe_postgres_offsets.database import Connection

# A domain shares its output function with its base type, however deep that lies.
_COLUMNS = """
    SELECT
        attname,
        CASE
            WHEN type.typoutput IN ('json_out'::regproc, 'jsonb_out'::regproc) THEN 'json'
            WHEN type.typoutput = 'byteaout'::regproc THEN 'bytes'
            WHEN type.typelem IN ('json'::regtype, 'jsonb'::regtype) THEN 'json array'
            WHEN type.typcategory = 'A' THEN 'array'
            WHEN type.typoutput IN ('float4out'::regproc, 'float8out'::regproc) THEN 'float'
            ELSE 'other'
        END,
        atthasdef OR attidentity <> '' OR type.typdefault IS NOT NULL OR relkind = 'v',
        relkind <> 'v' AND NOT relhasrules AND NOT row_security_active(attrelid)
    FROM pg_attribute
    JOIN pg_type AS type ON type.oid = atttypid
    JOIN pg_class ON pg_class.oid = attrelid
    WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    ORDER BY attnum
"""


class Column(NamedTuple):
    kind: Literal["json", "json array", "array", "bytes", "float", "other"]
    has_default: bool


class Layout(NamedTuple):
    columns: dict[str, Column]
    can_copy: bool


def read_layout(connection: Connection, table: str) -> Layout:
    rows = connection.execute(_COLUMNS, [table]).fetchall()
    if not rows:
        raise ConfigError(
            f"Database {connection.info.dbname!r} has no table {table}. Create it, or correct the "
            "name: its case matters, and a schema may come first, as in billing.orders."
        )
    return Layout({name: Column(kind, default) for name, kind, default, _ in rows}, rows[0][3])
