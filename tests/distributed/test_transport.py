import contextlib

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import flight

from distributed.launching import tls_environment
from khop import DGLError
from khop.distributed import wire
from khop.distributed.settings import read_settings
from khop.distributed.transport import Peer, Server
from khop.partition.arrays import DTYPES
from partitioned import assert_same


@pytest.fixture(scope="module")
def server():
    echo = Server("127.0.0.1", "token", lambda request: request)
    yield echo
    echo.stop()


@pytest.fixture(scope="module")
def peer(server):
    with contextlib.closing(Peer(1, "127.0.0.1", server.port, "token", 60)) as client:
        yield client


def test_tensors_of_every_dtype_and_size_come_back(peer):
    tensors = {name: torch.rand(3, 5).mul(2).to(dtype).T for name, dtype in DTYPES.items()}
    tensors |= {"large": torch.rand(700_001), "empty": torch.empty(4, 0), "one": torch.tensor(2)}
    reply = peer.call([tensors, None, 2**62, "é"])
    assert reply[1:] == [None, 2**62, "é"]
    assert_same(reply[0], tensors)


def test_a_client_needs_the_token(server):
    with pytest.raises(DGLError, match="token"):
        Peer(1, "127.0.0.1", server.port, "guess", 60).call(["key", "echo"])
    with (
        flight.connect(f"grpc://127.0.0.1:{server.port}") as client,
        pytest.raises(flight.FlightUnauthenticatedError),
    ):
        list(client.do_action(flight.Action("", wire.pack(1))))


def test_with_tls_each_side_must_show_a_trusted_certificate(tmp_path, monkeypatch):
    def credentials(name):
        for variable, path in tls_environment(tmp_path / name).items():
            monkeypatch.setenv(variable, path)
        return read_settings().tls

    def call(tls):
        with contextlib.closing(Peer(1, "127.0.0.1", echo.port, "token", 60, tls)) as client:
            return client.call(["key", "echo"])

    ours, other = credentials("ours"), credentials("other")
    echo = Server("127.0.0.1", "token", lambda request: request, ours)
    try:
        for wrong in (
            None,
            other._replace(trusted=ours.trusted),
            ours._replace(trusted=other.trusted),
        ):
            with pytest.raises(DGLError, match="Rank 1"):
                call(wrong)
        assert call(ours) == ["key", "echo"]
    finally:
        echo.stop()
    monkeypatch.setenv("KHOP_TLS_KEY", str(tmp_path / "ours" / "key.pem"))
    with pytest.raises(DGLError, match="its key"):
        read_settings()


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"\xff",
        b"[" * 100_000,
        b'{"$tensor": ["int64", 1000000000000]}',
        b'{"$tensor": ["int64", -1]}',
        b'{"$tensor": ["int64", 0, 4611686018427387904, 4611686018427387904]}',
        b'{"$tensor": ["object", 1]}',
        b'{"$tensor": 3}',
    ],
    ids=lambda text: repr(text[:30]),
)
def test_a_malformed_request_gets_an_error_reply(peer, monkeypatch, text):
    with monkeypatch.context() as patch, pytest.raises(DGLError, match="refused a request"):
        patch.setattr(wire, "pack", lambda _: len(text).to_bytes(4, "little") + text + bytes(8))
        peer.call(["key", "echo"])
    assert peer.call(["key", "echo"]) == ["key", "echo"]


def test_an_oversized_request_is_refused_at_both_ends(peer, monkeypatch):
    packed = wire.pack(torch.zeros(100))
    monkeypatch.setattr(wire, "MOST_REQUEST_BYTES", 100)
    with pytest.raises(DGLError, match="^A request .* exceeds"):
        peer.call(["key", "echo", torch.zeros(100)])
    monkeypatch.setattr(wire, "pack", lambda _: packed)
    with pytest.raises(DGLError, match="refused a request.*exceeds"):
        peer.call(["key", "echo"])
    monkeypatch.undo()
    assert peer.call(["key", "echo"]) == ["key", "echo"]


@given(st.integers(0, 60), st.binary(max_size=3))
def test_a_damaged_message_is_read_or_refused(place, junk):
    packed = wire.pack([torch.arange(3, dtype=torch.int16), "x"])
    with contextlib.suppress(DGLError):
        assert isinstance(wire.unpack(packed[:place] + junk + packed[place + 1 :]), list)


def test_objects_are_never_sent():
    with pytest.raises(DGLError, match="cannot be sent"):
        wire.pack(object())
