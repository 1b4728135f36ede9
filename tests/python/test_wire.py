"""The client's own framing of a tensor's data, against the protobuf library's."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from narrowcast._wire import ConvertRequest, ConvertResponse, parse_response, serialize_request

# Around each step in a length's varint, and the size from which a request is built in place.
sizes = st.builds(
    lambda edge, offset: max(edge + offset, 0),
    st.sampled_from([0, 2**7, 2**14, 2**16, 2**21]),
    st.integers(-8, 2),
)
payloads = sizes.map(lambda size: np.random.default_rng(size).bytes(size))
shapes = st.lists(st.integers(0, 2**56), max_size=4)
counts = st.integers(0, 2**63 - 1)

# Field 100 in each wire type, as a later server might send it.
UNKNOWN_FIELDS = [b"\xa0\6\xff\1", b"\xa1\6" + b"\n" * 8, b"\xa2\6\2\n\1", b"\xa5\6" + b"\n" * 4]


@given(payloads, shapes, counts)
def test_a_request_parses_as_if_the_library_had_written_it(data, shape, first_index):
    request = ConvertRequest(input={"dtype": 1, "shape": shape}, first_index=first_index)
    raw = serialize_request(request, np.frombuffer(data, np.uint8))
    request.input.data = data
    assert ConvertRequest.FromString(raw) == request


@given(payloads, shapes, counts, st.text(), st.lists(st.sampled_from(UNKNOWN_FIELDS)))
def test_a_response_is_split_into_its_data_and_the_rest(data, shape, count, device, unknown):
    rest = {
        "scaling": {"scale": {"data": b"scale"}},
        "nan_count": count,
        "device": device,
        "error": {"snr_db": 1.5},
    }
    whole = ConvertResponse(output={"dtype": 1, "shape": shape, "data": data}, **rest)
    response, output = parse_response(b"".join([*unknown, whole.SerializeToString(), *unknown]))
    response.DiscardUnknownFields()
    assert response == ConvertResponse(**rest)
    assert output == data
