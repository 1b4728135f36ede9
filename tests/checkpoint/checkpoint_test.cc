// The checkpoint library on tensors in memory. tests/loaders checks its outputs in the loaders.
#include <random>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "narrowcast/checkpoint/run/in_memory.h"
#include "narrowcast/checkpoint/run/matrix_reader.h"
#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/cpu_converter.h"

namespace narrowcast::checkpoint {
namespace {

using enum DataType;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

constexpr std::string_view kLlama = R"({"model_type": "llama"})";

std::string Key(std::string_view layer, std::string_view suffix = ".weight") {
  return absl::StrCat("model.layers.0.", layer, suffix);
}

engine::Tensor TensorOf(Shape shape, const std::vector<float>& values) {
  return {kFloat32, std::move(shape), engine::CopyToCord(values.data(), 4 * std::ssize(values))};
}

engine::Tensor RandomTensor(const Shape& shape, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> values(*ElementCount(shape));
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return TensorOf(shape, values);
}

template <typename T>
std::vector<T> ValuesOf(const absl::Cord& data) {
  std::vector<T> values(data.size() / sizeof(T));
  engine::CopyFromCord(data, values.data());
  return values;
}

class CheckpointTest : public testing::Test {
 protected:
  absl::StatusOr<Plan> PlanFor(NamedTensors tensors, const QuantizeOptions& options,
                               std::string_view config = kLlama) {
    source_.emplace(MemorySource::Of(std::string(config), std::move(tensors)).value());
    return PlanQuantize(*source_, options, [](const QuantizeOptions&) { return ""; });
  }

  // Its output becomes the source.
  NamedTensors Run(const absl::StatusOr<Plan>& plan) {
    NamedTensors output = RunInMemory(*source_, plan.value(), converter_).value();
    source_.emplace(MemorySource::Of(plan->config_text, output).value());
    return output;
  }

  // Through the engine alone.
  std::vector<float> Rounded(const engine::Tensor& weight, const LayerScheme& scheme) {
    using enum engine::Operation;
    const engine::Result narrow =
        converter_
            .Convert({.operation = kQuantize,
                      .input = weight,
                      .to = scheme.dtype,
                      .scaling = {.block_shape = scheme.BlockShape(2), .rule = scheme.rule}})
            .value();
    return ValuesOf<float>(converter_
                               .Convert({.operation = kDequantize,
                                         .input = narrow.output,
                                         .to = kFloat32,
                                         .scaling = *narrow.scaling})
                               .value()
                               .output.data);
  }

  engine::CpuConverter converter_;
  std::optional<MemorySource> source_;
};

TEST_F(CheckpointTest, EveryLayoutDecodesAnyWindowToWhatTheEngineRounded) {
  std::mt19937 random(1);
  std::set<const Layout*> layouts;
  for (const Scheme& usual : Schemes()) {
    for (const bool weights_only : {false, true}) {
      const absl::StatusOr<LayerScheme> scheme = LayerScheme::Find(usual.name, weights_only);
      if (!scheme.ok()) continue;
      SCOPED_TRACE(scheme->Label());
      layouts.insert(scheme->layout);
      // Two pieces, of which the last ends inside a word of zero points.
      const int64_t rows = usual.blocks == Scheme::Blocks::kTile ? 640 : 523;
      constexpr int64_t kColumns = 1024;
      const engine::Tensor weight = RandomTensor({rows, kColumns}, random());
      const std::vector<float> wanted = Rounded(weight, *scheme);
      Run(PlanFor({{Key("mlp.down_proj"), weight}},
                  {.schemes = {std::string(usual.name)}, .weights_only = weights_only}));
      const Weight stored = ReadModel(*source_, kFloat32).value().weights.at(Key("mlp.down_proj"));
      MatrixReader reader(*source_, converter_);
      for (Window window = {0, rows, 0, kColumns}; window.rows > 1 && window.columns > 8;) {
        const std::vector<float> got =
            ValuesOf<float>(reader.Read(stored.Slice(window), kFloat32).value());
        for (int64_t i = 0; i < std::ssize(got); ++i) {
          const float one = wanted[(window.row + i / window.columns) * kColumns + window.column +
                                   i % window.columns];
          // NVFP4 stores the reciprocal of its global scale.
          if (std::abs(got[i] - one) <=
              (usual.rule == ScaleRule::kNvfp4 ? 0x1p-21 * std::abs(one) : 0))
            continue;
          FAIL() << got[i] << " in place of " << one << ", from row " << window.row;
        }
        const auto row = static_cast<int64_t>(random() % (window.rows / 2));
        const auto column = static_cast<int64_t>(random() % (window.columns / 8)) * 2;
        window = {window.row + row, window.rows / 2, window.column + column, window.columns / 2};
      }
    }
  }
  EXPECT_EQ(layouts.size() + 1, Layouts().size()) << "all but gpt-oss's, which is for stacks";
}

TEST_F(CheckpointTest, PackedIntegersAreInOffsetBinaryWithZeroPointsDownEachColumn) {
  std::vector<float> values(2 * 32);
  for (int i = 0; i < 32; ++i) {
    values[i] = static_cast<float>(i % 16 - 3);
    values[32 + i] = static_cast<float>(2 * (i % 16 - 10));
  }
  const NamedTensors stored = Run(PlanFor({{Key("mlp.down_proj"), TensorOf({2, 32}, values)}},
                                          {.schemes = {"int4-group32-asym"}}));
  const auto data = [&](std::string_view suffix) {
    return stored.at(Key("mlp.down_proj.weight_", suffix)).data;
  };
  const std::vector<uint32_t> words = ValuesOf<uint32_t>(data("packed"));
  ASSERT_EQ(words.size(), 8);
  for (size_t i = 0; i < words.size(); ++i)
    EXPECT_EQ(words[i], i % 2 == 0 ? 0x76543210 : 0xFEDCBA98);
  EXPECT_THAT(ValuesOf<float>(data("scale")), ElementsAre(1, 2));
  EXPECT_THAT(ValuesOf<uint32_t>(data("zero_point")), ElementsAre(0xA3));
  EXPECT_THAT(ValuesOf<int64_t>(data("shape")), ElementsAre(2, 32));
}

TEST_F(CheckpointTest, FusedLayersShareTheGlobalScaleOfTheLargest) {
  const NamedTensors stored =
      Run(PlanFor({{Key("mlp.gate_proj"), TensorOf({1, 16}, std::vector(16, 1.0F))},
                   {Key("mlp.up_proj"), TensorOf({1, 16}, std::vector(16, -21.0F))}},
                  {.schemes = {"nvfp4"}}));
  for (const char* layer : {"mlp.gate_proj", "mlp.up_proj"}) {
    EXPECT_THAT(ValuesOf<float>(stored.at(Key(layer, ".weight_global_scale")).data),
                ElementsAre(448 * 6 / 21));
  }
}

TEST_F(CheckpointTest, GptOssExpertsComeBackAsTheyWerePublished) {
  constexpr std::array kExact = {0.0F, 0.5F, -1.0F, 1.5F, -2.0F, 3.0F, -4.0F, 6.0F};
  std::mt19937 random(2);
  std::vector<float> values(3 * 64 * 32);
  for (float& value : values) value = kExact[random() % kExact.size()];
  const std::string name = Key("mlp.experts.down_proj", "");
  const NamedTensors stored =
      Run(PlanFor({{name, TensorOf({3, 64, 32}, values)}}, {.schemes = {"mxfp4"}, .untested = true},
                  R"({"model_type": "gpt_oss"})"));
  EXPECT_THAT(stored.at(name + "_blocks").shape, ElementsAre(3, 32, 2, 16));
  EXPECT_EQ(ValuesOf<float>(Run(PlanDequantize(*source_, kFloat32)).at(name).data), values);
}

TEST_F(CheckpointTest, ALayerThatDoesNotFitGetsSmallerBlocksOrIsSkipped) {
  const auto scheme_for = [&](std::string asked, const Shape& shape) {
    const absl::StatusOr<Plan> plan =
        PlanFor({{Key("mlp.down_proj"), RandomTensor(shape, 3)}}, {.schemes = {std::move(asked)}});
    return plan.ok() ? plan->steps[0].scheme->Label() : std::string(plan.status().message());
  };
  EXPECT_EQ(scheme_for("int4-group128", {4, 192}), "int4-group64");
  EXPECT_EQ(scheme_for("int4-group128-asym", {4, 96}), "int4-group32-asym");
  EXPECT_EQ(scheme_for("fp8-block", {128, 64}), "fp8-channel");
  EXPECT_THAT(scheme_for("int4-group128", {4, 48}), HasSubstr("not whole groups of 32"));
  EXPECT_THAT(scheme_for("mxfp4", {4, 48}), HasSubstr("not whole groups of 32"));
}

TEST_F(CheckpointTest, EachSkippedLayerHasItsCause) {
  NamedTensors tensors;
  for (const std::string& name : {Key("mlp.down_proj"), Key("mlp.gate"), Key("mlp.novel"),
                                  std::string("model.embed_tokens.weight")}) {
    tensors[name] = RandomTensor({4, 32}, 4);
  }
  std::map<std::string, Skip::Cause> causes;
  const Plan plan = PlanFor(tensors, {.schemes = {"fp8-channel"}}).value();
  for (const auto& [name, why] : plan.skipped) causes[name] = why.cause;
  using enum Skip::Cause;
  EXPECT_THAT(causes, ElementsAre(Pair("model.embed_tokens", kNormOrEmbedding),
                                  Pair(Key("mlp.gate", ""), kUnlessIncluded),
                                  Pair(Key("mlp.novel", ""), kUnusualName)));
}

TEST_F(CheckpointTest, AnErrorSpellsOptionsAsItsCallerDoes) {
  const NamedTensors broken = {{Key("mlp.down_proj"), TensorOf({1, 16}, std::vector(16, NAN))}};
  QuantizeOptions options{.schemes = {"nvfp4"}};
  const auto failure = [&] {
    const Plan plan = PlanFor(broken, options).value();
    return std::string(RunInMemory(*source_, plan, converter_).status().message());
  };
  EXPECT_EQ(failure(), "tensor '" + Key("mlp.down_proj") +
                           "': it holds NaN; give ignore to leave it as it is");
  options.spell = [](std::string_view member) { return absl::StrCat("<", member, ">"); };
  EXPECT_THAT(failure(), HasSubstr("give <ignore> to"));
}

TEST_F(CheckpointTest, TensorsThatAreCutShortOrWouldShareANameAreRefused) {
  EXPECT_THAT(MemorySource::Of("{}", {{"w", TensorOf({3}, {1, 2})}}).status().message(),
              HasSubstr("has 8 bytes"));
  EXPECT_THAT(PlanFor({{Key("mlp.down_proj"), RandomTensor({4, 32}, 5)},
                       {Key("mlp.down_proj", ".weight_scale"), RandomTensor({4}, 6)}},
                      {.schemes = {"fp8-channel"}})
                  .status()
                  .message(),
              HasSubstr("two tensors would be named"));
}

TEST(ConfigTest, AnEditLeavesTheRestOfTheTextAsItIs) {
  const std::string members = R"("limit": [0.0, Infinity],
  "l\u00e9": {"dtype" : "float16", "note": "\"dtype\": \"float16\", NaN"},
  "long": 123456789012345678901234567890,
  "eps": 1e-05)";
  const std::string text = "{\n  " + members + "\n}\n";
  const std::string with = files::WithMember(text, "new", {{"a", 1}});
  EXPECT_EQ(with, "{\n  " + members + ",\n  \"new\": {\n    \"a\": 1\n  }\n}\n");
  EXPECT_EQ(files::WithMember(with, "new", nullptr), text);
  std::string recast = text;
  EXPECT_EQ(WithStatedType(text, kBfloat16), recast.insert(text.find("float16"), "b"));
}

}  // namespace
}  // namespace narrowcast::checkpoint
