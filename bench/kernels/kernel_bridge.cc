// The kernel library behind C functions, for ctypes. Formats and modes go by name.
#include "narrowcast/kernels/cpu/convert.h"
#include "narrowcast/kernels/cpu/quantize.h"
#include "narrowcast/kernels/names.h"

#ifdef NARROWCAST_WITH_CUDA
#include "narrowcast/kernels/cuda/convert.h"
#include "narrowcast/kernels/cuda/quantize.h"
#endif

using narrowcast::Cast;
using narrowcast::Counts;

extern "C" {

int cast_size() { return sizeof(Cast); }

// An empty rounding is the default one. The seed is 0.
void parse_cast(const char* from, const char* to, const char* rounding, Cast* cast) {
  *cast = {.from = narrowcast::ParseDataType(from).value(),
           .to = narrowcast::ParseDataType(to).value()};
  if (*rounding != 0) cast->modes.rounding = narrowcast::ParseRounding(rounding).value();
}

// Null past the last format.
const char* describe_format(size_t index, int* bits) {
  if (index >= narrowcast::kFormats.size()) return nullptr;
  *bits = narrowcast::kFormats[index].bits;
  return narrowcast::kFormats[index].name.data();
}

int cpu_convert(const Cast* cast, const void* input, void* output, int64_t count, Counts* counts) {
  const auto result = narrowcast::cpu::Convert(*cast, input, output, count);
  if (result.ok()) *counts += *result;
  return result.status().raw_code();
}

// `shapes` holds a matrix's shape, then its blocks'.
int convert_scaled(const Cast* cast, const int64_t* shapes, const char* rule,
                   const char* scale_type, int64_t global_given, [[maybe_unused]] int64_t on_gpu,
                   const void* input, void* output, void* scale, float* global_scale,
                   Counts* counts) {
  using namespace narrowcast;
  const ScaledCast scaled{.cast = *cast,
                          .grid = MakeBlockGrid({shapes, 2}, {shapes + 2, 2}).value(),
                          .rule = ParseScaleRule(rule).value(),
                          .scale_type = ParseDataType(scale_type).value(),
                          .global_scale_given = global_given != 0};
  const Scales scales{.scale = scale, .global_scale = global_scale};
  const bool quantize = IsWideFloat(cast->from);
#ifdef NARROWCAST_WITH_CUDA
  if (on_gpu != 0) {
    return (quantize ? gpu::Quantize : gpu::Dequantize)(scaled, input, output, scales, counts,
                                                        nullptr)
        .raw_code();
  }
#endif
  const auto result = (quantize ? cpu::Quantize : cpu::Dequantize)(scaled, input, output, scales);
  if (result.ok()) *counts += *result;
  return result.status().raw_code();
}

#ifdef NARROWCAST_WITH_CUDA
int gpu_convert(const Cast* cast, const void* input, void* output, int64_t count, Counts* counts) {
  return narrowcast::gpu::Convert(*cast, input, output, count, counts).raw_code();
}
#endif
}
