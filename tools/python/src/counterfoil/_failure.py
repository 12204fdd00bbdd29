"""Why a call to the ledger failed, whether the ledger, something in front of it or the network says so."""

import http.client
import json
import re
import ssl
from enum import IntEnum

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

PROTOBUF = "application/x-protobuf"

_BODY_BYTES = 1 << 16
# The TLS alerts by which a server refuses a client's certificate.
_CERTIFICATE_ALERT = re.compile(r"ALERT_(\w*CERTIFICATE|UNKNOWN_CA|ACCESS_DENIED|DECRYPT_ERROR)")


class Code(IntEnum):
    """The gRPC codes that the client tells apart. The ledger gives them over HTTP too."""

    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNAVAILABLE = 14
    UNAUTHENTICATED = 16

    @classmethod
    def _missing_(cls, value: object) -> "Code":
        return cls.UNKNOWN


# For an answer that is not the ledger's own, such as a load balancer's.
_CODES = {401: Code.UNAUTHENTICATED, 403: Code.PERMISSION_DENIED} | dict.fromkeys(
    (429, 502, 503, 504), Code.UNAVAILABLE
)


class Failure(Exception):
    """With `is_overtaken`, the ledger refuses to repeat a yes that no longer holds."""

    def __init__(self, code: Code, message: str, *, is_overtaken: bool = False) -> None:
        self.code = code
        self.is_overtaken = is_overtaken
        self.is_unauthorized = code in (Code.UNAUTHENTICATED, Code.PERMISSION_DENIED)
        # Whether the credential is refused, be it in an answer or in the TLS handshake.
        self.is_locked_out = self.is_unauthorized
        super().__init__(f"{code.name}: {message}" if self.is_unauthorized else message or code.name)

    @classmethod
    def of_response(cls, response: http.client.HTTPResponse) -> "Failure":
        body, is_overtaken = response.read(_BODY_BYTES), "counterfoil-overtaken" in response.headers
        try:
            code, message = (_from_protobuf if response.headers.get_content_type() == PROTOBUF else _from_json)(body)
        except (ValueError, DecodeError):
            code = _CODES.get(response.status, Code.UNKNOWN)
            message = f"it answers with the HTTP status {response.status}, and not as a ledger does"
        if response.status in (404, 405):
            message += "; the ledger may be older than this client"
        return cls(code, message, is_overtaken=is_overtaken)

    @classmethod
    def of_event(cls, data: bytes) -> "Failure":
        """From the last event of a stream that failed."""
        return cls(*_from_json(data))

    @classmethod
    def of_error(cls, error: Exception) -> "Failure":
        if isinstance(error, Failure):
            return error
        if isinstance(error, TimeoutError):
            return cls(Code.DEADLINE_EXCEEDED, "it did not answer")
        if isinstance(error, ssl.SSLError) and "ALERT" in str(error):
            hint = "the client's certificate has probably expired, or is of an unknown authority"
            failure = cls(Code.UNAVAILABLE, f"{hint} ({error})")
            failure.is_locked_out = bool(_CERTIFICATE_ALERT.search(str(error)))
            return failure
        if isinstance(error, OSError):
            return cls(Code.UNAVAILABLE, str(error))
        if isinstance(error, http.client.IncompleteRead):
            return cls(Code.UNAVAILABLE, "its answer was cut off")
        return cls(Code.UNKNOWN, f"its answer cannot be read ({type(error).__name__})")


def _from_protobuf(body: bytes) -> tuple[Code, str]:
    """Reads a `google.rpc.Status`, whose generated class would be a dependency of its own."""
    fields = UnknownFieldSet(Empty.FromString(body))
    match {fields[at].field_number: fields[at].data for at in range(len(fields))}:
        case {1: int(code), 2: bytes(message)}:
            return Code(code), message.decode(errors="replace")
    raise ValueError("it is no status")


def _from_json(body: bytes) -> tuple[Code, str]:
    match json.loads(body):
        case {"code": int(code), "message": str(message)} if code <= Code.UNAUTHENTICATED:
            return Code(code), message
    raise ValueError("it is no status")
