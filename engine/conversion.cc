#include "narrowcast/engine/conversion.h"

#include <utility>

#include "narrowcast/kernels/checks/resolve.h"
#include "narrowcast/kernels/checks/resolve_scaled.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/rules/search_rule.h"

namespace narrowcast::engine {
namespace {

// Whether leaving out some of the dimensions of 1 in `longer` gives `shorter`.
bool SqueezesTo(ShapeView longer, ShapeView shorter) {
  size_t kept = 0;
  for (const int64_t extent : longer) {
    if (kept < shorter.size() && extent == shorter[kept]) {
      ++kept;
    } else if (extent != 1) {
      return false;
    }
  }
  return kept == shorter.size();
}

// Accepts `wanted` as it is, flattened, or with dimensions of 1 either added or left out. They may
// not move: [1, 4] in place of [4, 1] says columns where the blocks are rows.
absl::Status CheckPerBlock(const Tensor& tensor, std::string_view field, const Shape& wanted) {
  const Shape& given = tensor.shape;
  if (*ElementCount(given) == ElementCount(wanted).value_or(-1) &&
      (given.size() == 1 || SqueezesTo(given, wanted) || SqueezesTo(wanted, given))) {
    return absl::OkStatus();
  }
  return Invalid(field, " has shape ", ShapeToString(tensor.shape), ", but needs ",
                 ShapeToString(wanted));
}

absl::Status CheckFloat32(const Tensor& tensor, std::string_view field, const Shape& wanted) {
  ABSL_RETURN_IF_ERROR(CheckPerBlock(tensor, field, wanted));
  if (tensor.type == DataType::kFloat32) return absl::OkStatus();
  return Invalid(field, " is ", Name(tensor.type), ", but must be float32");
}

absl::Status ReadGivenScales(const Scaling& scaling, Conversion& conversion) {
  if (scaling.range) return Invalid("range has no use beside a given scale; give one");
  ABSL_RETURN_IF_ERROR(CheckPerBlock(*scaling.scale, "scale", conversion.scale_shape));
  DataType& scale_type = conversion.scaled.scale_type;
  if (scale_type != DataType{} && scale_type != scaling.scale->type) {
    return Invalid("scale_dtype is ", Name(scale_type), ", but the given scale is ",
                   Name(scaling.scale->type));
  }
  scale_type = scaling.scale->type;
  conversion.has_global_scale = scaling.global_scale.has_value();
  conversion.has_zero_points = scaling.zero_point.has_value();
  if (!scaling.zero_point) return absl::OkStatus();

  ABSL_RETURN_IF_ERROR(CheckPerBlock(*scaling.zero_point, "zero_point", conversion.scale_shape));
  const DataType zero_type = scaling.zero_point->type;
  if (FormatOf(zero_type).is_integer() || zero_type == conversion.narrow_type()) {
    return absl::OkStatus();
  }
  return Invalid("zero_point is ", Name(zero_type), ", but must be an integer");
}

absl::Status ReadRule(const Scaling& scaling, Conversion& conversion) {
  if (!conversion.quantizes()) {
    return Invalid("scale is missing; send the scaling of the quantize's response");
  }
  const ScaleRule rule = scaling.rule;
  if (rule == ScaleRule::kGiven) return Invalid("scale and rule are both missing; give one");
  if (scaling.zero_point) return Invalid("zero_point needs a given scale beside it");
  if (scaling.global_scale && rule != ScaleRule::kNvfp4) {
    return Invalid("global_scale has no use under rule ", Name(rule));
  }
  conversion.scaled.rule = rule;
  conversion.scaled.global_scale_given = scaling.global_scale.has_value();
  conversion.has_global_scale = rule == ScaleRule::kNvfp4;
  conversion.has_zero_points = rule == ScaleRule::kMinmax;
  conversion.has_ranges = scaling.range.has_value();
  if (!scaling.range) return absl::OkStatus();
  Shape pairs = conversion.scale_shape;
  pairs.push_back(2);
  return CheckFloat32(*scaling.range, "range", pairs);
}

absl::Status ReadSearch(const Scaling& scaling, Conversion& conversion) {
  if (!conversion.quantizes()) {
    return scaling.importance ? Invalid("importance is for a quantize only") : absl::OkStatus();
  }
  if (!scaling.search && !scaling.importance) return absl::OkStatus();
  if (scaling.scale || scaling.range) {
    return Invalid("search and importance have no use beside a given scale or range");
  }
  Search& search = conversion.scaled.search;
  search.columns = conversion.shape.back();
  search.width = scaling.block_shape.empty() ? -1 : scaling.block_shape.back();
  if (scaling.importance) return ReadImportance(*scaling.importance, search);
  // Where all blocks are alike, each can be a row, and then any run of them is a tile.
  if (search.width > 0 && search.columns % search.width == 0) search.columns = search.width;
  return absl::OkStatus();
}

absl::Status ReadScaling(const Scaling& scaling, Conversion& conversion) {
  ABSL_ASSIGN_OR_RETURN(conversion.scaled.grid,
                        MakeBlockGrid(conversion.shape, scaling.block_shape));
  conversion.scaled.scale_type = scaling.scale_type;
  conversion.scale_shape = ScaleShape(conversion.shape, scaling.block_shape);
  if (scaling.global_scale) {
    ABSL_RETURN_IF_ERROR(CheckFloat32(*scaling.global_scale, "global_scale", {1}));
  }
  ABSL_RETURN_IF_ERROR(ReadSearch(scaling, conversion));
  return scaling.scale ? ReadGivenScales(scaling, conversion) : ReadRule(scaling, conversion);
}

absl::Status ReadOperation(const Request& request, Conversion& conversion) {
  if (request.report_error && !conversion.quantizes()) {
    return Invalid("report_error is for a quantize only");
  }
  if (request.operation == Operation::kCast) {
    ABSL_ASSIGN_OR_RETURN(conversion.scaled.cast, Resolve(conversion.cast()));
    return absl::OkStatus();
  }
  ABSL_RETURN_IF_ERROR(
      Prefixed(ReadScaling(request.scaling, conversion), ScalingPrefix(request.operation)));
  const auto resolve = conversion.quantizes() ? ResolveQuantize : ResolveDequantize;
  ABSL_ASSIGN_OR_RETURN(conversion.scaled, resolve(conversion.scaled));
  return absl::OkStatus();
}

absl::Status CheckOwnData(const Tensor& tensor, std::string_view field) {
  return CheckTensor(tensor.type, tensor.shape, tensor.data.size(), field).status();
}

}  // namespace

int64_t Conversion::returned_scale_bytes() const {
  if (!quantizes()) return 0;
  return ByteSize(scaled.scale_type, scaled.grid.blocks) +
         (has_zero_points ? ByteSize(cast().to, scaled.grid.blocks) : 0);
}

std::string_view ScalingPrefix(Operation operation) {
  return operation == Operation::kQuantize ? "quantize." : "dequantize.";
}

absl::StatusOr<int64_t> CheckTensor(DataType type, ShapeView shape, uint64_t bytes,
                                    std::string_view field, std::string_view holder) {
  constexpr size_t kMaxRank = 64;
  if (!IsValid(type)) return Invalid(field, " has no known type");
  if (shape.size() > kMaxRank) {
    return Invalid(field, ".shape has ", shape.size(), " dimensions, but the most is ", kMaxRank);
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t elements, Prefixed(ElementCount(shape), field, "."));
  const int64_t needed = ByteSize(type, elements);
  if (std::cmp_equal(needed, bytes)) return elements;
  return Invalid(field, ".", holder, " has ", bytes, " bytes, but shape ", ShapeToString(shape),
                 " of ", Name(type), " needs ", needed);
}

absl::Status ReadImportance(const Tensor& importance, Search& search) {
  if (importance.type != DataType::kFloat32) {
    return Invalid("importance is ", Name(importance.type), ", but must be float32");
  }
  const Shape& shape = importance.shape;
  const int64_t columns = search.columns;
  search.window = shape.size() > 1 && shape.back() > 1 ? shape.back() : 1;
  const int64_t window = search.window;
  const int64_t windows = internal::WindowCount(search);
  if (shape == (window == 1 ? Shape{windows} : Shape{windows, window, window}) ||
      (window == columns && shape == Shape{columns, columns})) {
    return absl::OkStatus();
  }
  return Invalid("importance has shape ", ShapeToString(shape), ", but needs [", columns, "], [",
                 columns, ", ", columns, "], or [ceil(", columns,
                 " / W), W, W] for windows of W columns");
}

absl::StatusOr<Conversion> Describe(const Request& request) {
  if (request.seed.has_value() != (request.modes.rounding == Rounding::kStochastic)) {
    return Invalid(request.seed ? "seed is for rounding stochastic only"
                                : "rounding stochastic needs a seed");
  }
  const Tensor& input = request.input;
  const int64_t elements = *ElementCount(input.shape);
  Conversion conversion{.operation = request.operation,
                        .scaled = {.cast = {input.type, request.to, request.modes,
                                            request.seed.value_or(0), request.first_index},
                                   .grid = {.extent = {elements}, .elements = elements}},
                        .shape = input.shape.empty() ? Shape{1} : input.shape};
  ABSL_RETURN_IF_ERROR(ReadOperation(request, conversion));
  return conversion;
}

absl::StatusOr<Conversion> CheckAndDescribe(const Request& request) {
  ABSL_RETURN_IF_ERROR(CheckOwnData(request.input, "input"));
  for (const auto& [name, member] : kScalingTensors) {
    const std::optional<Tensor>& tensor = request.scaling.*member;
    if (!tensor || request.operation == Operation::kCast) continue;
    ABSL_RETURN_IF_ERROR(Prefixed(CheckOwnData(*tensor, name), ScalingPrefix(request.operation)));
  }
  return Describe(request);
}

absl::Status CheckOutputSize(const Conversion& conversion, int64_t bytes) {
  if (bytes == conversion.output_bytes()) return absl::OkStatus();
  return Invalid("output has ", bytes, " bytes, but needs ", conversion.output_bytes());
}

}  // namespace narrowcast::engine
