"""Whose fault an error from PostgreSQL is: the record's, the configuration's, or an outage."""

import re

import psycopg

from kpipe import ConfigError, Reject, Unavailable

# SQLSTATE codes, or their classes.
_OUTAGE = ("08", "25006", "25P03", "25P04", "40", "53", "55006", "55P03", "57", "58", "XX")
_BAD_ROW = ("21", "22", "23", "27", "44", "54", "P0")
_BAD_SETUP = ("0A", "28", "3D", "3F", "42", "55000")
_NO_PRIVILEGE = "42501"

# Row security and text search refuse a value with codes that otherwise mean a bad statement.
_ROW_CHECKS = ("ExecWithCheckOptions", "prssyntaxerror")

# libpq gives no SQLSTATE for a failed connection. What is not recognised counts as an outage.
_LOGIN_REFUSED = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|does not exist|permission denied for"
    r"|not permitted to log in|certificate|does not support SSL|invalid \S+ value"
)


def translate(error: psycopg.Error, has_worked: bool) -> Exception:
    """The exception that tells kpipe what to do. An unknown kind uses the pipeline's retries."""
    state, message = error.sqlstate, f"PostgreSQL: {_summary(error)}"
    refusal = Unavailable if has_worked else ConfigError
    if state is None:
        if isinstance(error, psycopg.OperationalError):
            return refusal(message) if _LOGIN_REFUSED.search(message) else Unavailable(message)
        return Reject(message) if isinstance(error, psycopg.DataError) else error
    if state.startswith(_OUTAGE):
        return Unavailable(message)
    if state.startswith(_BAD_ROW) or error.diag.source_function in _ROW_CHECKS:
        return Reject(message)
    if state == _NO_PRIVILEGE:
        return refusal(message)
    return ConfigError(message) if state.startswith(_BAD_SETUP) else error


def _summary(error: psycopg.Error) -> str:
    """One line. It leaves out the server's detail, which can quote a whole row."""
    text = " ".join((error.diag.message_primary or str(error)).split())
    if column := re.match(r"COPY .*?, line \d+, (column .*?):", error.diag.context or ""):
        text += f", in {column[1]}"
    return f"{text} (SQLSTATE {error.sqlstate})" if error.sqlstate else text
