"""A DNS server on loopback that answers for a headless Service as a caching CoreDNS does."""

import threading
import time

from dnslib import QTYPE, RR, A
from dnslib.server import DNSLogger, DNSServer


class CachingDns:
    """Every name has the addresses in `ready`, as they were up to `seconds` ago. Thread-safe."""

    def __init__(self, seconds):
        self.seconds = seconds
        self.ready = frozenset()
        self._lock = threading.RLock()
        self._cached, self._expiry = frozenset(), 0
        silent = DNSLogger(logf=lambda line: None)
        self._server = DNSServer(self, address="127.0.0.1", port=0, logger=silent)
        self.port = self._server.server.server_address[1]

    def __enter__(self):
        self._server.start_thread()
        return self

    def __exit__(self, *exception):
        self._server.stop()
        self._server.server.server_close()

    def fill_cache(self):
        with self._lock:
            self._cached, self._expiry = self.ready, time.monotonic() + self.seconds

    def resolve(self, request, handler):
        """dnslib calls this for each query."""
        reply = request.reply()
        if request.q.qtype == QTYPE.A:
            with self._lock:
                if time.monotonic() >= self._expiry:
                    self.fill_cache()
                ttl = max(int(self._expiry - time.monotonic()), 0)
                for address in self._cached:
                    reply.add_answer(RR(request.q.qname, rdata=A(address), ttl=ttl))
        return reply
