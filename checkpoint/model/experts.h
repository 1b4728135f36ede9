// Moves a model's experts between the stacks that it is published with and one matrix for each
// projection. Nothing is read: the weights become other views of the same stored tensors.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "narrowcast/checkpoint/architectures/architecture_table.h"
#include "narrowcast/checkpoint/model/model.h"

namespace narrowcast::checkpoint {

// The module that has the experts, if `name` lies in one of them: "a.mlp" for "a.mlp.experts.3.w1".
std::optional<std::string_view> ExpertsOwner(std::string_view name);

// Splits each pair of stacks, and returns the stacks that it took out, by their owner.
absl::StatusOr<std::map<std::string, std::vector<Weight>>> SplitExperts(
    const StackedExperts& stacked, Weights& weights);

// Stacks each owner's experts, as they are published.
absl::Status StackExperts(const StackedExperts& stacked, Weights& weights);

// A stack [E, A, B] as [E, B, A].
Weight TransposeStack(const Weight& stack);

}  // namespace narrowcast::checkpoint
