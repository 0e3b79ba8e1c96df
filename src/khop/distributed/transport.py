"""Requests and replies over Arrow Flight. A job of one rank never imports this."""

import collections
import hashlib
import hmac
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import flight

from khop.distributed import wire
from khop.distributed.settings import Tls
from khop.errors import DGLError
from khop.runtime import threads

_HEADER = "x-khop-token"
# Certificates name the job, not its hosts, whose addresses are rarely known beforehand.
_TLS_NAME = "khop"
_CHUNK_BYTES = 1 << 20
_SHUTDOWN_SECONDS = 3.0
# Ranks talk to each other directly, whatever proxy the environment names.
_CHANNEL_OPTIONS = [("grpc.enable_http_proxy", 0)]


class Server(flight.FlightServerBase):
    """Answers each request that carries ``token`` with ``answer(request)``, on a free port.

    With ``tls`` a client must also show a trusted certificate.
    """

    def __init__(
        self, host: str, token: str, answer: Callable[[Any], Any], tls: Tls | None = None
    ) -> None:
        self._answer = answer
        options: dict[str, Any] = {"middleware": {"token": _TokenCheck(token)}}
        if tls is not None:
            options["tls_certificates"] = [(tls.certificate, tls.key)]
            options |= {"verify_client": True, "root_certificates": tls.trusted}
        try:
            super().__init__(_location(host, 0, tls), **options)
        except pa.ArrowException as error:
            raise DGLError(f"Cannot listen on {host}; see KHOP_ADDRESS. {error}") from None
        # Started now, since Python 3.12 starts no thread while it exits.
        self._stopping = threading.Event()
        self._closer = threading.Thread(target=self._close_when_told, daemon=True)
        self._closer.start()

    def stop(self) -> None:
        """Close the port and let running calls finish, without waiting long for a frozen client."""
        self._stopping.set()
        self._closer.join(_SHUTDOWN_SECONDS)

    def _close_when_told(self) -> None:
        self._stopping.wait()
        self.shutdown()

    def do_action(self, context: Any, action: Any) -> list[Any]:
        """Reply with the text, and then the tensors' bytes.

        An action takes less time than a stream of record batches.
        """
        try:
            with threads.serial():
                text, payload = wire.encode(
                    {"value": self._answer(wire.unpack(action.body.to_pybytes()))}
                )
        except Exception as error:
            reason = str(error) if isinstance(error, DGLError) else repr(error)
            text, payload = wire.encode({"error": reason[:2000]})
        chunks = [
            array[start : start + _CHUNK_BYTES]
            for array in payload
            for start in range(0, len(array), _CHUNK_BYTES)
        ]
        return [pa.py_buffer(x) for x in (text, *chunks)]


class SilentRankError(DGLError, TimeoutError):
    """A rank did not answer in time."""


class Peer:
    """The way to one other rank. Any number of threads may use it at once.

    Attributes:
        traffic: By method, the ``(method, "calls")`` made and the ``(method, "bytes")`` of their
            requests and replies.
    """

    def __init__(
        self, rank: int, host: str, port: int, token: str, timeout: float, tls: Tls | None = None
    ) -> None:
        self.name, self._timeout = f"Rank {rank} at {host}:{port}", timeout
        self.traffic: collections.Counter[tuple[str, str]] = collections.Counter()
        self._counting = threading.Lock()
        options: dict[str, Any] = {"generic_options": _CHANNEL_OPTIONS}
        if tls is not None:
            options |= {"cert_chain": tls.certificate, "private_key": tls.key}
            options |= {"tls_root_certs": tls.trusted, "override_hostname": _TLS_NAME}
        self._hint = "" if tls is None else ", or one of the certificates is not trusted"
        self._client = flight.FlightClient(_location(host, port, tls), **options)
        # One timeout is final, or every later call and the exit would wait for it again.
        self._silence: str | None = None
        self._headers = [(_HEADER.encode(), _proof(token))]

    def call(self, request: list[Any], patience: float | None = None) -> Any:
        """Return the reply to a service's key, a method and its arguments, or raise what it raised.

        A rank that misses only the seconds of ``patience`` may be called again.
        """
        if self._silence is not None:
            raise SilentRankError(self._silence)
        packed = wire.pack(request)
        options = flight.FlightCallOptions(timeout=patience or self._timeout, headers=self._headers)
        try:
            results = self._client.do_action(flight.Action("", packed), options)
            text, *payload = (np.frombuffer(result.body, np.uint8) for result in results)
        except flight.FlightUnauthenticatedError:
            raise DGLError(f"{self.name} refused this job's token.") from None
        except flight.FlightTimedOutError:
            if patience is None:
                self._silence = self.silence_message()
            raise SilentRankError(self.silence_message()) from None
        except flight.FlightUnavailableError as error:
            raise DGLError(f"{self.name} has failed or is cut off{self._hint}.") from error
        except (flight.FlightError, pa.ArrowException, OSError) as error:
            raise DGLError(f"{self.name} has failed or is cut off: {error}") from None
        with self._counting:
            self.traffic[request[1], "calls"] += 1
            self.traffic[request[1], "bytes"] += len(packed) + len(text) + sum(map(len, payload))
        reply = wire.decode(text.tobytes(), payload)
        if "error" in reply:
            raise DGLError(f"{self.name} refused a request: {reply['error']}")
        return reply["value"]

    def silence_message(self) -> str:
        """Say that this rank has missed the timeout."""
        return f"{self.name} was silent for {self._timeout:g} s; see KHOP_TIMEOUT."

    def close(self) -> None:
        """Drop the connection."""
        self._client.close()


class _TokenCheck(flight.ServerMiddlewareFactory):
    def __init__(self, token: str) -> None:
        self._proof = _proof(token)

    def start_call(self, info: Any, headers: dict[str, list[str]]) -> None:
        if not hmac.compare_digest("".join(headers.get(_HEADER, ())).encode(), self._proof):
            raise flight.FlightUnauthenticatedError("The job's token is missing or wrong.")


def _proof(token: str) -> bytes:
    """Return a token in characters that a header may hold."""
    return hashlib.sha256(token.encode()).hexdigest().encode()


def _location(host: str, port: int, tls: Tls | None) -> str:
    scheme = "grpc" if tls is None else "grpc+tls"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
