// The limits are those of transformers 5.21 and vLLM 0.26. `./dev bench transformers vllm` checks
// them.
#include "narrowcast/client/checkpoint/architecture_table.h"

namespace narrowcast::checkpoint {
namespace {

using enum PlainLayers::Include;
using enum StackedExperts::Quantized;

constexpr std::string_view kTransformers = "transformers";
constexpr std::string_view kVllm = "vLLM";

constexpr std::string_view kAny = ".*";
constexpr std::string_view kPacked = R"(int4.*|mxfp4|nvfp4|int8-channel \(weights only\))";
constexpr std::string_view kRouters = R"(.*\.(gate|shared_expert_gate|router)(\..*)?)";
constexpr std::string_view kExperts = R"(.*\.experts\.\d+\..*)";
constexpr std::string_view kTowers =
    R"((.*\.)?((vision|audio|image|speech)_(tower|model|encoder)|visual|vpm|apm)\..*)";

// transformers stacks the experts of most models as it loads them, and dequantizes them itself.
constexpr LoaderLimit kMergedExperts = {
    kTransformers, "fp8-block.*|mxfp8.*|int8-channel|nvfp4|int4.*asym", kExperts,
    "it dequantizes experts rightly only from fp8-channel, mxfp4 and symmetric packed integers"};
constexpr LoaderLimit kOnlyStackedExperts = {kTransformers, kAny, kExperts,
                                             "it takes this model's experts only unquantized"};
constexpr LoaderLimit kReadsWeightsToInitialize = {
    kTransformers, kPacked, kAny, "it fails to initialize this model if its weights are packed"};

constexpr StackedExperts kQwenStack = {".experts.gate_up_proj", ".experts.down_proj", "gate_proj",
                                       "up_proj", "down_proj"};
constexpr StackedExperts kQwenVisionStack = {
    ".experts.gate_up_proj", ".experts.down_proj", "gate_proj", "up_proj", "down_proj", true};
constexpr StackedExperts kLlama4Stack = {".experts.gate_up_proj",
                                         ".experts.down_proj",
                                         "gate_proj",
                                         "up_proj",
                                         "down_proj",
                                         true,
                                         kAlwaysSplit};
constexpr StackedExperts kGraniteStack = {".input_linear.weight", ".output_linear.weight", "w1",
                                          "w3", "w2"};
constexpr StackedExperts kGptOssStack = {
    .gate_up = ".experts.gate_up_proj", .down = ".experts.down_proj", .quantized = kGptOss};

}  // namespace

const std::string_view kLinearNames =
    R"(\w*(proj|linear|dense)\w*|fc_?(\d|in|out)|query|key|value|query_key_value|qkv|[qkvo])"
    R"(|w[123iqkvo]|wi_\d|[Ww]qkv|W[io]|([qkv]|out)_lin|lin\d|c_attn|c_fc)";

const ArchitectureRow& CommonRow() {
  static const auto* const kRow = new ArchitectureRow{
      .plain =
          {{R"((.*\.)?((?i:[^.]*norm[^.]*)|ln_[^.]*))", "a norm", kNever},
           {R"((.*\.)?([^.]*embed(ding)?s?(_tokens?|_positions?|_in)?(_per_layer)?|wte|wpe|shared|relative_attention_bias))",
            "an embedding", kNever},
           {kRouters, "a router"},
           {R"((.*\.)?(lm_head|embed_out|proj_out|classifier|score|qa_outputs|shared_head\.head|cls\.predictions\.decoder)|output)",
            "the output head"},
           {kTowers, "in a vision or audio tower"},
           {R"(.*\.eh_proj|(.*\.)?mtp\..*)", "for multi-token prediction"},
           {R"(.*\.(dt_proj|x_proj|in_proj_(a|b|ba)|weights_proj))",
            "a narrow gate, which loaders build unquantized"}},
      .fusions = {{"[qkv]_proj|query|key|value|w[qkv]", "qkv_proj"},
                  {"(gate|up)_proj|w[13]", "gate_up_proj"},
                  {"q_a_proj|kv_a_proj_with_mqa", "fused_qkv_a_proj"},
                  {"in_proj_(qkv|z)", "in_proj_qkvz"},
                  {"in_proj_[ab]", "in_proj_ba"}},
      .limits = {{kTransformers, kAny, kRouters, "it builds most routers unquantized"},
                 {kVllm, kAny, kRouters, "it builds routers unquantized"},
                 {kVllm, R"(fp8-.* \(weights only\))", kExperts,
                  "it takes FP8 experts only with FP8 activations"},
                 {kVllm, kAny, kTowers, "it builds many towers unquantized"},
                 {kTransformers, kPacked, kTowers,
                  "it fails to initialize many towers if their weights are packed"}}};
  return *kRow;
}

std::span<const ArchitectureRow> ArchitectureRows() {
  static const auto* const kRows = new std::vector<ArchitectureRow>{
      // The common row says all that there is to say of these.
      {"llama|mistral|qwen2|qwen3|phi3|gemma2|gemma3|gemma3_text|olmo2|granite|starcoder2|llava|"
       "qwen2_5_vl(_text)?|qwen3_vl(_text)?|qwen3_5(_text)?|bert|roberta"},
      {.model_types = "gpt_neox", .renames = {{"embed_out", "lm_head"}}},
      {.model_types = "gpt_neox|bloom",
       .limits = {{kVllm, R"(fp8-block.*|int4.*|nvfp4|int8-channel \(weights only\))",
                   R"(.*\.query_key_value)",
                   "it reorders every tensor of this model's query_key_value as if it had a row "
                   "for each output"}}},
      {.model_types = "whisper", .renames = {{R"((.*)\.(fc\d))", R"(\1.mlp.\2)"}}},
      {.model_types = "mixtral|qwen2_moe|qwen3_moe|qwen3_next|olmoe|deepseek_v3|glm4_moe",
       .limits = {kMergedExperts}},
      {.model_types = "qwen3_5_moe(_text)?", .limits = {kMergedExperts}, .stacked = &kQwenStack},
      {.model_types = "qwen3_vl_moe(_text)?",
       .limits = {kOnlyStackedExperts},
       .stacked = &kQwenVisionStack},
      {.model_types = "llama4(_text)?",
       .limits = {{kVllm, "fp8-block.*|int4.*asym", R"(.*\.[qk]_proj)",
                   "it reorders the rows of this model's queries and keys, but not their blocks or "
                   "zero points"},
                  {kVllm, R"(int4.*asym|int8-channel \(weights only\))", kExperts,
                   "it takes this model's packed experts only in symmetric groups"},
                  {kVllm, "mxfp4|nvfp4|mxfp8.*", kExperts,
                   "its output is a fifth off with this model's experts in MX or NVFP4"}},
       .stacked = &kLlama4Stack},
      {.model_types = "granitemoe", .limits = {kOnlyStackedExperts}, .stacked = &kGraniteStack},
      {.model_types = "gpt_oss",
       .renames = {{R"((.*)\.self_attn\.(.*))", R"(\1.attn.\2)"}},
       .stacked = &kGptOssStack},
      {.model_types = "jamba",
       .plain = {{R"(.*\.mamba\..*)", "in a Mamba layer, which vLLM builds unquantized"}},
       .renames = {{R"((.*)\.self_attn\.(.*))", R"(\1.\2)"}},
       .limits = {kMergedExperts}},
      {.model_types = "mamba|falcon_mamba",
       .limits = {kReadsWeightsToInitialize, {kVllm, kAny, kAny, "it builds Mamba unquantized"}}},
      {.model_types = "mamba2|t5|mt5|siglip|clip", .limits = {kReadsWeightsToInitialize}},
      {.model_types = "gpt2|openai-gpt|imagegpt|decision_transformer",
       .plain = {{R"(.*\.(c_\w+|q_attn))", "a Conv1D layer, which loaders do not quantize",
                  kNever}}},
      {.model_types = "vit|deit|ijepa|vit_msn|audio-spectrogram-transformer",
       .renames = {{R"((.*)encoder\.layer(\.\d+\.attention)\.attention\.([qkv])\w+)",
                    R"(\1layers\2.\3_proj)"},
                   {R"((.*)encoder\.layer(\.\d+\.attention)\.output\.dense)",
                    R"(\1layers\2.o_proj)"},
                   {R"((.*)encoder\.layer(\.\d+)\.intermediate\.dense)", R"(\1layers\2.mlp.fc1)"},
                   {R"((.*)encoder\.layer(\.\d+)\.output\.dense)", R"(\1layers\2.mlp.fc2)"}}},
      {.model_types = "dinov[23].*|beit|swin|segformer|vit_mae|videomae|vivit|.*detr.*|d_fine|"
                      "nomic_bert|gte|jina_embeddings_v3|deepseek_v4",
       .limits = {{kTransformers, kAny, kAny,
                   "it renames or splits this model's layers as it loads them"}}},
  };
  return *kRows;
}

}  // namespace narrowcast::checkpoint
