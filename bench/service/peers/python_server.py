"""The same Convert from float32 to int8, as one would write it with grpc.aio and PyTorch.

It converts on the CPU and on the event loop. For so little work, a GPU or a thread costs more than
it saves; the way to more speed is more processes.
"""

import asyncio
import sys
import warnings

import grpc
import torch

from narrowcast._wire import SERVICE, ConvertRequest, ConvertResponse, Message


async def convert(request: Message, _context: object) -> Message:
    x = torch.frombuffer(request.input.data, dtype=torch.float32).trunc()
    clamped = x.clamp(-128, 127)
    nans = int(x.isnan().count_nonzero())
    changed = int((clamped != x).count_nonzero())
    data = clamped.nan_to_num_(0).to(torch.int8).numpy().tobytes()
    output = {"dtype": request.output_dtype, "shape": request.input.shape, "data": data}
    return ConvertResponse(
        output=output, overflow_count=changed - nans, nan_count=nans, device="cpu"
    )


async def serve(address: str) -> None:
    handler = grpc.unary_unary_rpc_method_handler(
        convert, ConvertRequest.FromString, ConvertResponse.SerializeToString
    )
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(SERVICE.strip("/"), {"Convert": handler})],
        options=[("grpc.max_receive_message_length", -1)],
    )
    server.add_insecure_port(address)
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The given buffer is not writable")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    asyncio.run(serve(sys.argv[1]))
