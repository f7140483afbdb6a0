"""A link to a private sshd that a test can choke, so that a copy is sure to be caught in the middle."""

import math
import socket
import threading
import time
from contextlib import suppress


class Relay:
    def __init__(self, sshd):
        self.sshd = sshd
        # In bytes. Past its allowance, it holds back whatever comes.
        self.carried, self.allowance = 0, math.inf
        self._listener = socket.create_server((sshd.host, 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.allowance = math.inf
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def access(self, user=None):
        host_keys = self.sshd.known_hosts.read_text().replace(f":{self.sshd.port} ", f":{self.port} ")
        return self.sshd.access(user, port=self.port, host_keys=host_keys)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._join, args=[near], daemon=True).start()

    def _join(self, near):
        with suppress(OSError), near, socket.create_connection((self.sshd.host, self.sshd.port)) as far:
            back = threading.Thread(target=self._carry, args=[far, near], daemon=True)
            back.start()
            self._carry(near, far)
            back.join()

    def _carry(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while piece := source.recv(2**16):
                self.carried += len(piece)
                while self.carried > self.allowance:
                    time.sleep(0.01)
                sink.sendall(piece)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
