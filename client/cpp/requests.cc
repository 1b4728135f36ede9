#include "narrowcast/client/cpp/requests.h"

#include <utility>

namespace narrowcast {

v1::ConvertRequest CastRequest(v1::Tensor input, DataType to, Rounding rounding,
                               Overflow overflow) {
  v1::ConvertRequest request;
  *request.mutable_input() = std::move(input);
  request.set_output_dtype(ToProto(to));
  request.set_rounding(ToProto(rounding));
  request.set_overflow(ToProto(overflow));
  return request;
}

v1::ConvertRequest QuantizeRequest(v1::Tensor input, const Scheme& scheme) {
  const Shape block_shape = scheme.BlockShape(input.shape_size());
  v1::ConvertRequest request = CastRequest(std::move(input), scheme.dtype);
  request.mutable_quantize()->set_rule(ToProto(scheme.rule));
  request.mutable_quantize()->mutable_block_shape()->Assign(block_shape.begin(), block_shape.end());
  return request;
}

v1::ConvertRequest DequantizeRequest(const v1::ConvertResponse& quantized, DataType to) {
  v1::ConvertRequest request = CastRequest(quantized.output(), to);
  *request.mutable_dequantize() = quantized.scaling();
  return request;
}

}  // namespace narrowcast
