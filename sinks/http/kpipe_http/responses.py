"""What an endpoint's answer means for the record."""

from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from time import monotonic

from kpipe import ConfigError, Reject, Unavailable

_BUSY = (429, 502, 503, 504)
_DENIED = (401, 403)
_MAX_RETRY_AFTER_S = 3600
_DOUBT_S = 2


class HttpError(Exception):
    """An answer that uses the pipeline's retries, such as 500."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def fault_for(status: int, message: str, retry_after: str | None, has_worked: bool) -> Exception:
    if not has_worked and (status in _DENIED or status < 400):
        advice = "Redirects are not followed: give the final url." * (status < 400)
        return ConfigError(
            f"{message}. It has accepted no request yet. "
            f"{advice or 'Check the url and the credentials.'}"
        )
    if status in _BUSY or status in _DENIED:
        return Unavailable(message, retry_after=_seconds(retry_after or ""))
    return Reject(message) if 400 <= status < 500 else HttpError(message, status)


class NotFoundDoubt:
    """Until a request is accepted, a 404 may mean a wrong URL or only a bad record.

    So the record waits a moment. If another is accepted meanwhile, its next 404 is a `Reject`.
    """

    def __init__(self) -> None:
        self._since: float | None = None

    def fault(self, message: str) -> Exception:
        now = monotonic()
        self._since = since = self._since or now
        if now - since < _DOUBT_S:
            return Unavailable(f"{message}. Waiting to see whether it accepts another record.")
        return ConfigError(
            f"{message}. It has accepted no request yet. Check the url. If that is right, and 404 "
            'is its answer to a bad record, pass not_found="reject".'
        )


def _seconds(retry_after: str) -> float | None:
    """Retry-After is a number of seconds or a date."""
    try:
        seconds = float(retry_after)
    except ValueError:
        try:
            moment = parsedate_to_datetime(retry_after)
        except ValueError, OverflowError:
            return None
        moment = moment.replace(tzinfo=moment.tzinfo or UTC)
        seconds = (moment - datetime.now(UTC)).total_seconds()
    return min(seconds, _MAX_RETRY_AFTER_S) if seconds > 0 else None
