"""The network between a harness and its gateway, which a test can cut or stall."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Network:
    def __init__(self, gateway_url):
        self._gateway = ("127.0.0.1", urlsplit(gateway_url).port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self._up = True
        self._flowing = threading.Event()
        self._flowing.set()
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._up = False
        while self._sockets:
            _shut(self._sockets.pop())

    def stall(self):
        """The guard still hears, but its answers wait, as behind a worker that lags."""
        self._flowing.clear()

    def restore(self):
        self._up = True
        self._flowing.set()

    def close(self):
        self.restore()
        self.cut()
        _shut(self._listener)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if not self._up:
                    _shut(near)
                    continue
                far = socket.create_connection(self._gateway)
                self._sockets += [near, far]
                for source, sink, stalls in ((near, far, False), (far, near, True)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=(source, sink, stalls), daemon=True).start()

    def _carry(self, source, sink, stalls):
        with suppress(OSError):
            while data := source.recv(65536):
                if stalls:
                    self._flowing.wait()
                sink.sendall(data)
        _shut(sink)


def _shut(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
