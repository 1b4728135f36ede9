"""Gets one piece to the server and its result back: in messages, or in shared memory."""

import threading
from contextlib import nullcontext, suppress

from narrowcast._dtypes import Array, bits_of, byte_size, from_bytes, to_bytes
from narrowcast._remote import forks
from narrowcast._remote.call import Call
from narrowcast._remote.channels import Channels
from narrowcast._remote.regions import Regions
from narrowcast._wire import ConvertResponse, GetServerInfoResponse, Message

_ALIGNMENT = 256


class Transport:
    """One process's connections and shared memory. Thread-safe."""

    def __init__(self, channels: Channels, threads: int, piece_bytes: int, shared: bool) -> None:
        self.channels, self.piece_bytes, self.shared = channels, piece_bytes, shared
        self.threads = threads
        self.regions = Regions(channels)
        self._info: Message = None
        self._spare_buffers: list[Array] = []
        # Bounds the memory of all calls' pieces and buffers together.
        self._slots = threading.Semaphore(threads)
        forks.holders.add(self)

    def info(self, call: Call, fresh: bool = False) -> Message:
        if self._info is None or fresh:
            raw = self.channels.call("GetServerInfo", b"", call)
            self._info = GetServerInfoResponse.FromString(raw)
        return self._info

    def span_of(self, array: Array) -> Message | None:
        """Where the server can use the array as it is, if it can."""
        plain = array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
        if not plain or bits_of(array.dtype.name) < 8:
            return None
        return self.regions.span(array.ctypes.data, array.nbytes)

    def exchange(self, request: Message, x: Array, out: Array, call: Call, whole: bool) -> Message:
        spans = self.span_of(x), self.span_of(out)
        fits = (
            byte_size(x.dtype.name, x.size) + byte_size(out.dtype.name, out.size)
            <= self.piece_bytes
        )
        buffered = self.shared and None in spans and fits
        with call.holding(self._slots) if buffered or not whole else nullcontext():
            if buffered:
                return self._send_through_buffer(request, to_bytes(x), out, call)
            return self._send(request, x, out, spans, call)

    def _send(
        self, request: Message, x: Array, out: Array, spans: tuple[Message, Message], call: Call
    ) -> Message:
        if spans[1] is not None:
            request.output_region.CopyFrom(spans[1])
        if spans[0] is not None:
            request.input.region.CopyFrom(spans[0])
        data = to_bytes(x) if spans[0] is None else None
        response = ConvertResponse.FromString(self.regions.convert(request, call, data=data))
        if spans[1] is None:
            out[...] = from_bytes(response.output.data, out.dtype.name, out.shape)
        # A message keeps its memory until it is freed, so the rest is moved to a new one.
        response.ClearField("output")
        return ConvertResponse.FromString(response.SerializeToString())

    def _send_through_buffer(
        self, request: Message, data: Array, out: Array, call: Call
    ) -> Message:
        start = data.size + -data.size % _ALIGNMENT
        end = start + byte_size(out.dtype.name, out.size)
        buffer = self._take_buffer(call)
        x, output = buffer[: data.size], buffer[start:end]
        x[...] = data
        spans = self.span_of(x), self.span_of(output)
        # After a failure the server may still be writing to the buffer, so it is not used again.
        response = self._send(request, x, output, spans, call)
        out[...] = from_bytes(output, out.dtype.name, out.shape)
        self._spare_buffers.append(buffer)
        return response

    def _take_buffer(self, call: Call) -> Array:
        with suppress(IndexError):
            return self._spare_buffers.pop()
        return self.allocate(self.piece_bytes + 2 * _ALIGNMENT, call)

    def allocate(self, size: int, call: Call) -> Array:
        return self.regions.allocate(self.info(call, fresh=True).region_dir, max(size, 1), call)[
            :size
        ]

    def release_idle(self) -> None:
        self._spare_buffers.clear()
        self.regions.suspend()

    def close(self) -> None:
        self.release_idle()
        self.channels.close()
