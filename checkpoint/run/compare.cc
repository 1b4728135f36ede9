#include "narrowcast/checkpoint/run/compare.h"

#include <optional>
#include <set>
#include <thread>

#include "narrowcast/checkpoint/architectures/architecture.h"
#include "narrowcast/checkpoint/model/experts.h"
#include "narrowcast/checkpoint/run/matrix_reader.h"
#include "narrowcast/checkpoint/run/shared_pieces.h"
#include "narrowcast/engine/process_limits.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/reference/output_error.h"

namespace narrowcast::checkpoint {
namespace {

absl::StatusOr<Weights> SplitWeights(const Source& source) {
  ABSL_ASSIGN_OR_RETURN(Model model, ReadModel(source, DataType::kFloat32));
  if (const StackedExperts* stacked = StackedExpertsOf(source.config)) {
    ABSL_RETURN_IF_ERROR(SplitExperts(*stacked, model.weights).status());
  }
  return std::move(model.weights);
}

DataType TypeToRead(const Weight& weight, const Weight& other) {
  const bool quantized = weight.parts[0].matrix.encoding->quantized();
  return quantized && IsWideFloat(other.type) ? other.type : weight.type;
}

absl::StatusOr<std::optional<reference::OutputError>> OutputErrorFor(
    const Weight& weight, const Calibration* calibration) {
  const files::SafetensorsEntry* const entry =
      calibration != nullptr && weight.shape.size() == 2 ? calibration->Find(weight) : nullptr;
  if (entry == nullptr) return std::nullopt;
  std::string bytes(entry->bytes, '\0');
  ABSL_RETURN_IF_ERROR(calibration->ReadInto(*entry, BytesOf<char>(bytes)));
  return reference::OutputError::For(
      {DataType::kFloat32, entry->shape, absl::Cord(std::move(bytes))}, weight.shape[1]);
}

absl::Status CompareWeights(const Weight& first, MatrixReader& first_reader, const Weight& second,
                            MatrixReader& second_reader, const Calibration* calibration,
                            reference::TensorComparison& comparison) {
  const DataType first_type = TypeToRead(first, second);
  const DataType second_type = TypeToRead(second, first);
  for (const DataType type : {first_type, second_type}) {
    if (!IsValid(type) || FormatOf(type).bits < 8) return Invalid("its type cannot be compared");
  }
  ABSL_ASSIGN_OR_RETURN(auto outputs, OutputErrorFor(first, calibration));
  // A weight has one part, or else one for each expert. So the finer one's bands suit both.
  const Weight& finer = first.parts.size() > second.parts.size() ? first : second;
  for (const Part& band : finer.Bands(1)) {
    const Window window = band.place();
    ABSL_ASSIGN_OR_RETURN(absl::Cord a, first_reader.Read(first.Slice(window), first_type));
    ABSL_ASSIGN_OR_RETURN(absl::Cord b, second_reader.Read(second.Slice(window), second_type));
    const int64_t count = window.rows * window.columns;
    ABSL_RETURN_IF_ERROR(comparison.difference.Add(first_type, a.Flatten().data(), second_type,
                                                   b.Flatten().data(), window.row * window.columns,
                                                   count));
    if (!outputs) continue;
    ABSL_RETURN_IF_ERROR(
        outputs->Add(first_type, a.Flatten().data(), second_type, b.Flatten().data(), count));
  }
  if (outputs) comparison.output_error = outputs->Result();
  return absl::OkStatus();
}

const Shape* ShapeIn(const Weights& weights, const std::string& name) {
  const auto found = weights.find(name);
  return found == weights.end() ? nullptr : &found->second.shape;
}

}  // namespace

absl::StatusOr<std::vector<reference::TensorComparison>> Compare(
    const Source& first, const Source& second, const Calibration* calibration,
    engine::Converter& converter, const std::function<void(double)>& on_progress) {
  ABSL_ASSIGN_OR_RETURN(const Weights a, SplitWeights(first));
  ABSL_ASSIGN_OR_RETURN(const Weights b, SplitWeights(second));
  std::set<std::string> names;
  for (const Weights* weights : {&a, &b}) {
    for (const auto& [name, weight] : *weights) names.insert(name);
  }
  std::vector<reference::TensorComparison> tensors;
  for (const std::string& name : names) {
    const Shape* const shape = ShapeIn(a, name);
    tensors.push_back({name, *(shape != nullptr ? shape : ShapeIn(b, name)),
                       reference::ShapeMismatch(shape, ShapeIn(b, name))});
  }

  SharedPieces shared;
  const auto work = [&](bool reports) {
    MatrixReader first_reader(first, converter);
    MatrixReader second_reader(second, converter);
    shared.Join(std::ssize(tensors), [&](int64_t index) {
      if (reports) on_progress(static_cast<double>(index) / static_cast<double>(tensors.size()));
      reference::TensorComparison& tensor = tensors[index];
      const std::string& name = tensor.name;
      if (!tensor.mismatch.empty()) return absl::OkStatus();
      return Prefixed(
          CompareWeights(a.at(name), first_reader, b.at(name), second_reader, calibration, tensor),
          "tensor ", files::Quoted(name), ": ");
    });
  };
  std::vector<std::jthread> helpers(UsableCores() - 1);
  for (std::jthread& helper : helpers) helper = std::jthread(work, false);
  work(true);
  helpers.clear();
  ABSL_RETURN_IF_ERROR(shared.status());
  return tensors;
}

}  // namespace narrowcast::checkpoint
