// Builds the usual requests. Each can be changed further as the message that it is.
#pragma once

#include "narrowcast/kernels/schemes.h"
#include "narrowcast/proto/tensors.h"
#include "narrowcast/v1/converter.pb.h"

namespace narrowcast {

v1::ConvertRequest CastRequest(v1::Tensor input, DataType to,
                               Rounding rounding = Rounding::kDefault,
                               Overflow overflow = Overflow::kDefault);
v1::ConvertRequest QuantizeRequest(v1::Tensor input, const Scheme& scheme);
v1::ConvertRequest DequantizeRequest(const v1::ConvertResponse& quantized, DataType to);

}  // namespace narrowcast
