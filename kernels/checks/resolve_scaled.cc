#include "narrowcast/kernels/checks/resolve_scaled.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "absl/strings/str_join.h"
#include "narrowcast/kernels/checks/resolve.h"
#include "narrowcast/kernels/cpu/float_environment.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/rules/search_rule.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast {
namespace {

using enum DataType;

// The first is the rule's default.
std::span<const DataType> ScaleTypesFor(ScaleRule rule) {
  static constexpr std::array kTypes = {kFloat32, kBfloat16, kFloat16, kFloat8E4m3fn,
                                        kFloat8E8m0fnu};
  const std::span<const DataType> types = kTypes;
  if (rule == ScaleRule::kGiven) return types;
  if (rule == ScaleRule::kNvfp4) return types.subspan(3, 1);
  return IsMx(rule) ? types.last(1) : types.first(3);
}

absl::Status CheckRuleFits(ScaleRule rule, const Format& to) {
  if (rule > ScaleRule::kFullRange) return Invalid("rule ", static_cast<int>(rule), " is unknown");
  const auto needs = [&](std::string_view what) {
    return Invalid("rule ", Name(rule), " needs ", what, " as its output, not ", to.name);
  };
  if (rule == ScaleRule::kMinmax && !to.is_integer()) return needs("an integer");
  if (rule == ScaleRule::kFullRange && (!to.is_integer() || to.sign_bit == 0)) {
    return needs("a signed integer");
  }
  if (IsMx(rule) && to.is_integer()) return needs("a float of 4 to 8 bits");
  if (rule == ScaleRule::kNvfp4 && to.type != kFloat4E2m1fn) return needs("float4_e2m1fn");
  return absl::OkStatus();
}

absl::StatusOr<ScaledCast> ResolveScaled(ScaledCast scaled, bool quantize) {
  Cast& cast = scaled.cast;
  if (!IsValid(cast.from) || !IsValid(cast.to)) return Resolve(cast).status();
  const std::string_view verb = quantize ? "quantize" : "dequantize";
  const Format& wide = FormatOf(quantize ? cast.from : cast.to);
  const Format& narrow = FormatOf(quantize ? cast.to : cast.from);
  if (!IsWideFloat(wide.type)) {
    return Invalid(verb, " needs float32, bfloat16 or float16 as its ",
                   quantize ? "input" : "output", ", not ", wide.name);
  }
  if (narrow.is_integer() ? narrow.bits > 16
                          : narrow.kind != FormatKind::kFloat || narrow.bits > 8) {
    return Invalid(verb,
                   " needs an integer of 2 to 16 bits or a signed float of 4 to 8 bits as its ",
                   quantize ? "output" : "input", ", not ", narrow.name);
  }

  // What is rounded is the float32 quotient or product.
  if (cast.modes.rounding == Rounding::kDefault) cast.modes.rounding = Rounding::kHalfEven;
  ABSL_ASSIGN_OR_RETURN(const Cast rounded, Resolve(internal::RoundingStep(cast)));
  cast.modes = rounded.modes;

  if (!quantize) scaled.rule = ScaleRule::kGiven;
  ABSL_RETURN_IF_ERROR(CheckRuleFits(scaled.rule, narrow));
  const std::span<const DataType> types = ScaleTypesFor(scaled.rule);
  if (scaled.scale_type == DataType{}) scaled.scale_type = types.front();
  if (std::ranges::find(types, scaled.scale_type) == types.end()) {
    const auto append_name = [](std::string* out, DataType type) { out->append(Name(type)); };
    return Invalid(scaled.rule == ScaleRule::kGiven ? "a given" : Name(scaled.rule),
                   " scale's dtype must be ", absl::StrJoin(types, " or ", append_name), ", not ",
                   Name(scaled.scale_type));
  }
  if (scaled.search.enabled()) ABSL_RETURN_IF_ERROR(internal::CheckSearch(scaled));
  return scaled;
}

absl::Status CheckGlobalScale(const ScaledCast& scaled, const float& global) {
  const bool computes = scaled.rule == ScaleRule::kNvfp4;
  const bool valid =
      computes ? global >= internal::kMinGlobalScale && global <= internal::kMaxGlobalScale
               : global > 0 && std::isfinite(global);
  if (valid) return absl::OkStatus();
  return Invalid("global_scale is ", ElementToString(kFloat32, &global, 0), ", but must be ",
                 computes ? "between 2^-140 and 2^119" : "positive and finite");
}

absl::Status CheckZeroPoints(const Format& narrow, std::span<const int32_t> zero_points) {
  const int64_t low = narrow.is_integer() ? -static_cast<int64_t>(narrow.sign_bit) : 0;
  const int64_t high = narrow.is_integer() ? static_cast<int64_t>(narrow.max_code) : 0;
  const auto bad =
      std::ranges::find_if(zero_points, [&](int32_t z) { return z < low || z > high; });
  if (bad == zero_points.end()) return absl::OkStatus();
  return Invalid("zero_point element ", bad - zero_points.begin(), " is ", *bad, ", but ",
                 narrow.name, " needs ",
                 narrow.is_integer() ? absl::StrCat("one from ", low, " to ", high) : "0");
}

}  // namespace

absl::StatusOr<ScaledCast> ResolveQuantize(ScaledCast scaled) {
  return ResolveScaled(scaled, true);
}
absl::StatusOr<ScaledCast> ResolveDequantize(ScaledCast scaled) {
  return ResolveScaled(scaled, false);
}

namespace internal {

absl::Status CheckScalePointers(const ScaledCast& scaled, const Scales& scales) {
  if (scaled.grid.blocks > 0 && scales.scale == nullptr) return Invalid("scales.scale is null");
  if (ImportanceElements(scaled.search) > 0 && scales.importance == nullptr) {
    return Invalid("scales.importance is null");
  }
  if (scaled.rule == ScaleRule::kGiven) return absl::OkStatus();
  const auto check = [&](std::string_view field, const void* pointer, ScaleRule user) {
    if ((pointer != nullptr) == (scaled.rule == user)) return absl::OkStatus();
    return Invalid("rule ", Name(scaled.rule), pointer == nullptr ? " needs a " : " takes no ",
                   field);
  };
  absl::Status status = check("global_scale", scales.global_scale, ScaleRule::kNvfp4);
  if (scaled.grid.blocks > 0)
    status.Update(check("zero_point", scales.zero_point, ScaleRule::kMinmax));
  return status;
}

absl::Status CheckGivenScales(const ScaledCast& scaled, const Scales& scales) {
  const cpu::internal::DefaultFloatEnvironment environment;
  if (scales.global_scale != nullptr && !ComputesGlobalScale(scaled)) {
    ABSL_RETURN_IF_ERROR(CheckGlobalScale(scaled, *scales.global_scale));
  }
  if (scaled.rule != ScaleRule::kGiven) return CheckImportance(scaled.search, scales.importance);

  const Format& format = FormatOf(scaled.scale_type);
  const bool allows_nan = format.type == kFloat8E8m0fnu && !Quantizes(scaled);
  // A search gives those.
  const bool allows_negative =
      !Quantizes(scaled) && AllowsNegativeScales(FormatOf(scaled.cast.from));
  const ScaleCodec codec(format);
  const float global = GlobalScaleOrOne(scales);
  for (int64_t block = 0; block < scaled.grid.blocks; ++block) {
    uint64_t code = LoadCode(static_cast<const uint8_t*>(scales.scale), format.bits, block);
    if (allows_negative) code &= ~format.sign_bit;
    // Past max_code lie the infinities, the NaNs and every negative number.
    const bool finite = code <= format.max_code;
    const float scale = finite ? codec.Decode(static_cast<uint32_t>(code)) : 0;
    if (finite ? scale * global > 0 && std::isfinite(scale * global) : allows_nan) continue;
    return Invalid(
        "scale element ", block, " is ", ElementToString(format.type, scales.scale, block),
        scale > 0 ? ", but its product with global_scale" : ", but it",
        allows_negative ? " must be finite and not zero" : " must be positive and finite");
  }
  if (scales.zero_point == nullptr) return absl::OkStatus();
  return CheckZeroPoints(FormatOf(Quantizes(scaled) ? scaled.cast.to : scaled.cast.from),
                         {scales.zero_point, static_cast<size_t>(scaled.grid.blocks)});
}

}  // namespace internal
}  // namespace narrowcast
