#include "narrowcast/checkpoint/model/experts.h"

#include <array>
#include <set>

#include "absl/strings/strip.h"
#include "narrowcast/files/file.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"
#include "re2/re2.h"

namespace narrowcast::checkpoint {
namespace {

std::string ExpertName(std::string_view owner, int64_t expert, std::string_view projection) {
  return absl::StrCat(owner, ".experts.", expert, ".", projection, ".weight");
}

// Projection `index` of the `count` that each expert of the stack has, with a row for each output.
Matrix Projection(const Weight& stack, bool transposed, int64_t expert, int64_t index,
                  int64_t count) {
  const int64_t rows = stack.shape[1];
  const int64_t columns = stack.shape[2];
  if (transposed) {
    return stack.Slice({expert * rows, rows, index * columns / count, columns / count})
        .Transposed();
  }
  return stack.Slice({expert * rows + index * rows / count, rows / count, 0, columns});
}

// The shapes of the two stacks together tell which way they lie, even if one is square.
absl::StatusOr<bool> IsTransposed(const Weight& gate_up, const Weight& down) {
  const Shape& both = gate_up.shape;
  if (both.size() == 3 && gate_up.bytes > 0 && gate_up.type == down.type &&
      IsWideFloat(down.type)) {
    if (both[1] % 2 == 0 && down.shape == Shape{both[0], both[2], both[1] / 2}) return false;
    if (both[2] % 2 == 0 && down.shape == Shape{both[0], both[2] / 2, both[1]}) return true;
  }
  return Invalid("the stacked experts ", files::Quoted(gate_up.name), " are ", Name(gate_up.type),
                 " ", ShapeToString(both), ", which does not fit their down projections of ",
                 Name(down.type), " ", ShapeToString(down.shape));
}

// Takes the projections of each expert out of `weights`, and puts their stack in.
absl::Status Stack(std::string_view owner, std::string_view suffix,
                   std::span<const std::string_view> projections, int64_t experts, bool transposed,
                   Weights& weights) {
  Weight stack;
  Shape matrix;
  const int64_t count = std::ssize(projections);
  for (int64_t index = 0; index < experts * count; ++index) {
    const std::string name = ExpertName(owner, index / count, projections[index % count]);
    const auto node = weights.extract(name);
    if (node.empty()) return Invalid("tensor ", files::Quoted(name), " is missing");
    const Weight& weight = node.mapped();
    if (index == 0 && weight.shape.size() == 2 && weight.bytes > 0 && IsWideFloat(weight.type)) {
      matrix = weight.shape;
      stack = {TensorInfo::Of(absl::StrCat(owner, suffix), weight.type,
                              transposed ? Shape{experts, matrix[1], count * matrix[0]}
                                         : Shape{experts, count * matrix[0], matrix[1]}),
               weight.origin};
    }
    if (matrix.empty() || weight.shape != matrix || weight.type != stack.type) {
      return Invalid("tensor ", files::Quoted(name), " is not a matrix like the other experts'");
    }
    const Matrix& whole = weight.parts[0].matrix;
    stack.parts.push_back(
        transposed ? Part{whole.Transposed(), index / count * matrix[1], index % count * matrix[0]}
                   : Part{whole, index * matrix[0]});
  }
  const std::string name = stack.name;
  if (weights.emplace(name, std::move(stack)).second) return absl::OkStatus();
  return Invalid("the experts ", files::Quoted(name), " are stored both stacked and separately");
}

}  // namespace

std::optional<std::string_view> ExpertsOwner(std::string_view name) {
  static const LazyRE2 kExpert{R"((?s)(.*)\.experts\.\d+\..*)"};
  std::string_view owner;
  if (!RE2::FullMatch(name, *kExpert, &owner)) return std::nullopt;
  return owner;
}

absl::StatusOr<std::map<std::string, std::vector<Weight>>> SplitExperts(
    const StackedExperts& stacked, Weights& weights) {
  std::map<std::string, std::vector<Weight>> stacks;
  if (stacked.quantized == StackedExperts::Quantized::kGptOss) return stacks;
  for (const auto& [name, weight] : weights) {
    std::string_view owner = name;
    if (!absl::ConsumeSuffix(&owner, stacked.gate_up)) continue;
    const auto down = weights.find(absl::StrCat(owner, stacked.down));
    if (down != weights.end()) stacks[std::string(owner)] = {weight, down->second};
  }
  for (const auto& [owner, pair] : stacks) {
    ABSL_ASSIGN_OR_RETURN(const bool transposed, IsTransposed(pair[0], pair[1]));
    for (const Weight& stack : pair) weights.erase(stack.name);
    for (int64_t index = 0; index < 3 * pair[0].shape[0]; ++index) {
      const bool down = index % 3 == 2;
      const Weight& stack = pair[down ? 1 : 0];
      const Matrix matrix = Projection(stack, transposed, index / 3, index % 3 % 2, down ? 1 : 2);
      const std::string name = ExpertName(owner, index / 3, stacked.names[index % 3]);
      Weight split{TensorInfo::Of(name, stack.type, {matrix.rows(), matrix.columns()}),
                   stack.origin,
                   {{matrix}},
                   stack.name};
      if (!weights.emplace(name, std::move(split)).second) {
        return Invalid("the expert ", files::Quoted(name), " is also in a stack");
      }
    }
  }
  return stacks;
}

absl::Status StackExperts(const StackedExperts& stacked, Weights& weights) {
  if (stacked.quantized == StackedExperts::Quantized::kGptOss) return absl::OkStatus();
  std::map<std::string, int64_t> projections;
  for (const auto& [name, weight] : weights) {
    if (const auto owner = ExpertsOwner(name)) ++projections[std::string(*owner)];
  }
  for (const auto& [owner, count] : projections) {
    const int64_t experts = (count + 2) / 3;
    const bool other = weights.contains(ExpertName(owner, 0, stacked.other_names[0]));
    const std::span<const std::string_view> names = other ? stacked.other_names : stacked.names;
    ABSL_RETURN_IF_ERROR(
        Stack(owner, stacked.gate_up, names.first(2), experts, stacked.transposed, weights));
    ABSL_RETURN_IF_ERROR(
        Stack(owner, stacked.down, names.last(1), experts, stacked.transposed, weights));
  }
  return absl::OkStatus();
}

Weight TransposeStack(const Weight& stack) {
  const Shape shape = {stack.shape[0], stack.shape[2], stack.shape[1]};
  Weight transposed{TensorInfo::Of(stack.name, stack.type, shape), stack.origin};
  for (int64_t expert = 0; expert < shape[0]; ++expert) {
    transposed.parts.push_back({Projection(stack, true, expert, 0, 1), expert * shape[1]});
  }
  return transposed;
}

}  // namespace narrowcast::checkpoint
