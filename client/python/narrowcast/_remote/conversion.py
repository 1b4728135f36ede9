"""One conversion by a server: cuts it up, sends the pieces, and joins their results."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from narrowcast._dtypes import Array, bits_of, fill_tensor, name_of, numpy_type, read_tensor
from narrowcast._errors import Error, InvalidArgumentError, ResourceExhaustedError
from narrowcast._kinds import NUMPY
from narrowcast._modes import Modes
from narrowcast._operands import Shape, as_numpy, is_cuda, is_torch, shape_of, storage_of
from narrowcast._operations import Request, Result
from narrowcast._remote import cuda
from narrowcast._remote.call import Call
from narrowcast._remote.pieces import Piece, cut, cut_rows, cut_tiles, measure
from narrowcast._remote.transport import Transport
from narrowcast._results import Counts, ErrorReport, fetch_seed
from narrowcast._scaling import Scaling, as_float32, scale_shape
from narrowcast._wire import DATA_TYPES, MODES, SCALE_RULES, ConvertRequest, Message

T = TypeVar("T")

# The most that a block takes in a request and its reply: a range, a scale and a zero point.
_BLOCK_BYTES = 16
# Under this, no server's limit needs to be asked for.
_SMALL_BYTES = 64 << 10


class Conversion:
    def __init__(self, transport: Transport, call: Call, request: Request) -> None:
        self.transport, self.call, self.request = transport, call, request
        self.x, self.dtype, self.scaling = request.x, request.dtype, request.scaling
        self._given = self.scaling.on_host(shape_of(self.x)) if self.scaling else {}
        importance = self.scaling.importance if self.scaling else None
        self._importance = None if importance is None else as_float32(importance)
        # In elements of the input, of which one of importance takes the room of two.
        self._size = math.prod(self.x.shape) + 2 * getattr(self._importance, "size", 0)
        self._whole_rows = bool(self.scaling and self.scaling.has_wide_window(shape_of(self.x)))
        self._seed = fetch_seed(request.modes.seed)
        self._replies: list[tuple[Piece, Message]] = []

    def run(self, out: Any = None) -> Result:
        result = Result(self._convert(out), self._counts())
        for _, reply in self._replies:
            self._check_understood(reply)
        if self.request.report_error:
            result.error = self._error()
        if self.scaling and self.scaling.quantizes:
            blocks = scale_shape(shape_of(self.x), self.scaling.block)
            arrays = self._per_block("scale", blocks), self._per_block("zero_point", blocks)
            result.scale, result.zero_point, result.global_scale = (
                None if array is None else self.request.kind.wrap(array)
                for array in (*arrays, self._global_scale())
            )
        return result

    def _check_understood(self, reply: Message) -> None:
        """An older server passes over fields that it does not know, and would seem to succeed."""
        if self.scaling and self.scaling.search and not reply.scaling.search:
            raise Error("the server is too old to search; upgrade it", "UNIMPLEMENTED")
        for key, asked in self.request.modes.by_key().items():
            # A mode's first value is what a server does that does not know the mode.
            if asked > 1 and getattr(reply, key, asked) != asked:
                what = f"{key} {MODES[key].names[asked]}"
                raise Error(f"the server is too old for {what}; upgrade it", "UNIMPLEMENTED")

    def _convert(self, out: Any) -> Any:
        in_place = self.transport.shared and not self._whole_rows
        if in_place and is_cuda(self.x) and math.prod(self.x.shape) > 0:
            return self._run_on_gpu(out)
        x = as_numpy(self.x).reshape(shape_of(self.x))
        if out is None:
            output = np.empty(x.shape, numpy_type(self.dtype))
            self._run_on_host(x, output)
            return self.request.kind.wrap(output.reshape(tuple(self.x.shape)))
        # NumPy would view a copy of any other, which would leave it unwritten.
        if not (isinstance(out, np.ndarray) or (is_torch(out) and out.is_cpu)):
            raise InvalidArgumentError(
                "out must be a NumPy array or a torch tensor on the CPU, unless the input is a "
                "CUDA tensor and the client has shared_memory=True"
            )
        if np.may_share_memory(x, as_numpy(out)):
            raise InvalidArgumentError("out overlaps the input")
        self._run_on_host(x, as_numpy(out).reshape(x.shape))
        return out

    def _run_on_gpu(self, out: Any) -> Any:
        out = self.request.kind.empty(tuple(self.x.shape), self.dtype) if out is None else out
        if not is_cuda(out) or not storage_of(out).is_contiguous():
            raise InvalidArgumentError("out must be a contiguous CUDA tensor")
        request = self._message(Piece(), shape_of(self.x))
        self._replies = [
            (Piece(), cuda.exchange(self.transport.regions, request, self.x, out, self.call))
        ]
        return out

    def _run_on_host(self, x: Array, out: Array) -> None:
        block = self.scaling.block if self.scaling else (1,) * x.ndim
        limit = self._piece_limit(x, out)
        if self.scaling and self.scaling.search:
            pieces, whole_blocks = self._cut_for_search(x.shape, block, limit), True
        else:
            pieces, whole_blocks = cut(x.shape, block, limit)
        if len(pieces) > 1 and self.scaling and "scale" not in self._given:
            self._settle_shared_scales(self.scaling, x, pieces, whole_blocks)

        def convert(piece: Piece) -> Message:
            source, target = x[piece.elements], out[piece.elements]
            request = self._message(piece, source.shape)
            return self.transport.exchange(request, source, target, self.call, len(pieces) == 1)

        self._replies = list(zip(pieces, self._map(convert, pieces), strict=True))

    def _cut_for_search(self, shape: Shape, block: Shape, limit: int) -> list[Piece]:
        """A request that cannot be cut as it stands goes whole, for the server to say why."""
        *outer, columns = shape
        width, given = block[-1], self._importance
        if given is not None and given.shape == (columns, columns):
            given = self._importance = given[None]
        window = given.shape[-1] if given is not None and given.ndim == 3 else 1
        windows = -(-columns // max(window, 1))
        fits = given is None or given.shape in ((columns,), (windows, window, window))
        fits &= width > 0 and (window in (1, columns) or window % width == 0)
        if not fits or set(block[:-1]) - {1} or self._size <= limit or 0 in shape:
            return [Piece()]
        # Of a stack of matrices, each is cut by itself.
        matrix = (outer[-1] if outer else 1, columns)
        tiles = (
            cut_rows(matrix, limit) if self._whole_rows else cut_tiles(matrix, width, window, limit)
        )
        return [
            replace(
                tile,
                elements=(*place, *tile.elements)[-len(shape) :],
                blocks=(*place, *tile.blocks)[-len(shape) :],
            )
            for index in np.ndindex(*outer[:-1])
            for place in [tuple(slice(i, i + 1) for i in index)]
            for tile in tiles
        ]

    def _piece_limit(self, x: Array, out: Array) -> int:
        in_place = all(self.transport.span_of(array) is not None for array in (x, out))
        per_element = 0 if in_place else (bits_of(x.dtype.name) + bits_of(self.dtype)) / 8
        if self.scaling and x.size > 0:
            per_element += _BLOCK_BYTES * scale_shape(x.shape, self.scaling.block)[-1] / x.shape[-1]
        room = self.transport.piece_bytes
        if self._size * per_element <= min(room, _SMALL_BYTES):
            return self._size
        most = self.transport.info(self.call).limits.max_message_bytes
        if self._importance is None or not self._whole_rows:
            return max(int((min(room, most) - 2 * _BLOCK_BYTES) / per_element), 1)
        # Every piece of whole rows is sent with all the moments, and the server factors them anew.
        limit = int((most - self._importance.nbytes - 2 * _BLOCK_BYTES) / per_element)
        if limit < x.shape[-1]:
            raise ResourceExhaustedError(
                f"importance has {self._importance.nbytes} bytes, which leaves no room for rows in "
                f"the server's largest message of {most}; quantize without a server, give windows "
                "of moments, or raise the server's limit"
            )
        return limit

    def _map(self, work: Callable[[Piece], T], pieces: list[Piece]) -> list[T]:
        """Raises the earliest piece's error, once no thread can touch the tensors any more."""

        def unless_abandoned(piece: Piece) -> T:
            self.call.check_alive()
            return work(piece)

        if len(pieces) == 1:
            return [work(pieces[0])]
        self.call.cancellable = True
        # The call's own threads, so that it never waits in line behind another call's pieces.
        with ThreadPoolExecutor(self.transport.threads, "narrowcast") as threads:
            try:
                return list(threads.map(unless_abandoned, pieces))
            except BaseException:
                self.call.abandon()
                threads.shutdown(cancel_futures=True)
                self.transport.channels.check_open()
                raise

    def _settle_shared_scales(
        self, scaling: Scaling, x: Array, pieces: list[Piece], whole_blocks: bool
    ) -> None:
        """Measures here whatever spans pieces. The server still turns it into scales."""
        rule = SCALE_RULES.names.get(SCALE_RULES.number(scaling.rule), "")

        def ranges(block: Shape, place: Callable[[Piece], tuple[slice, ...]]) -> Array:
            result = np.zeros((2, *scale_shape(x.shape, block)), np.float32)
            found = self._map(
                lambda p: measure(x[p.elements], block, not rule.startswith("mx")), pieces
            )
            for piece, (lowest, highest) in zip(pieces, found, strict=True):
                low, high = result[0][place(piece)], result[1][place(piece)]
                np.minimum(low, lowest, out=low)
                np.maximum(high, highest, out=high)
            return np.moveaxis(result, 0, -1)

        if not whole_blocks and "range" not in self._given:
            self._given["range"] = ranges(scaling.block, lambda piece: piece.blocks)
        if rule != "nvfp4" or "global_scale" in self._given:
            return
        known = self._given.get("range")
        extremes = ranges((-1,) * x.ndim, lambda _: ()) if known is None else known
        amax = np.abs(extremes).max().reshape(1)
        by_rule = Scaling(True, (-1,), rule, None, None, None, None)
        probe = Request(NUMPY, amax, self.dtype, Modes(), by_rule)
        self._given["global_scale"] = (
            Conversion(self.transport, self.call, probe).run().global_scale
        )

    def _message(self, piece: Piece, shape: Shape) -> Message:
        request = ConvertRequest(
            input={"dtype": DATA_TYPES.number(name_of(self.x.dtype)), "shape": shape},
            output_dtype=DATA_TYPES.number(self.dtype),
            report_error=self.request.report_error,
            first_index=self.request.modes.first_index + piece.first_index,
            seed=self._seed,
            **self.request.modes.by_key(),
        )
        if self.scaling is None:
            return request
        message = request.quantize if self.scaling.quantizes else request.dequantize
        message.block_shape[:] = self.scaling.block
        message.rule = SCALE_RULES.number(self.scaling.rule)
        message.scale_dtype = DATA_TYPES.number(self.scaling.scale_dtype)
        for name, values in self._given.items():
            fill_tensor(
                getattr(message, name), values if name == "global_scale" else values[piece.blocks]
            )
        message.search = self.scaling.search
        if self._importance is not None:
            fill_tensor(message.importance, self._importance[piece.windows or ...])
        return request

    def _counts(self) -> Counts:
        replies = [reply for _, reply in self._replies]
        return Counts(sum(r.overflow_count for r in replies), sum(r.nan_count for r in replies))

    def error_sums(self) -> tuple[float, float, float]:
        """Once it has run: the largest error, and the energies of the signal and of the noise."""
        errors = [reply.error for _, reply in self._replies]
        signal, noise = sum(e.signal_energy for e in errors), sum(e.noise_energy for e in errors)
        return max(e.max_abs_error for e in errors), signal, noise

    def _error(self) -> ErrorReport:
        largest, signal, noise = self.error_sums()
        snr_db = (
            math.inf if noise == 0 else 10 * math.log10(signal / noise) if signal else -math.inf
        )
        return ErrorReport(largest, snr_db)

    def _global_scale(self) -> Array | None:
        scaling = self._replies[0][1].scaling
        return (
            read_tensor(scaling.global_scale).copy() if scaling.HasField("global_scale") else None
        )

    def _per_block(self, name: str, blocks: Shape) -> Array | None:
        """The scales or zero points of all pieces."""
        first = self._replies[0][1].scaling
        if not first.HasField(name):
            return None
        whole = np.empty(blocks, numpy_type(DATA_TYPES.names[getattr(first, name).dtype]))
        for piece, reply in self._replies:
            whole[piece.blocks] = read_tensor(getattr(reply.scaling, name))
        return whole
