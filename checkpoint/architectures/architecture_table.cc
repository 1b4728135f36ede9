// The names are those of transformers 5.21 and vLLM 0.36.
#include "narrowcast/checkpoint/architectures/architecture_table.h"

namespace narrowcast::checkpoint {
namespace {

using enum Loader;
using enum Verdict;
using enum Skip::Cause;
using enum StackedExperts::Quantized;

constexpr std::string_view kAny = ".*";
constexpr std::string_view kPacked = R"(int4.*|mxfp4|nvfp4|int8-channel \(weights only\))";
constexpr std::string_view kRouters = R"(.*\.(gate|shared_expert_gate|router)(\..*)?)";
constexpr std::string_view kEmbeddings = ".*embed_tokens";
constexpr std::string_view kTowers =
    R"((.*\.)?((vision|audio|image|speech)_(tower|model|encoder|embed)|sam_model|visual|vpm|apm)\..*)";

constexpr std::string_view kGateUpStack = ".experts.gate_up_proj";
constexpr std::string_view kDownStack = ".experts.down_proj";
constexpr StackedExperts kQwenStack = {kGateUpStack, kDownStack};
constexpr StackedExperts kQwenVisionStack = {
    .gate_up = kGateUpStack, .down = kDownStack, .transposed = true};
constexpr StackedExperts kLlama4Stack = {
    .gate_up = kGateUpStack, .down = kDownStack, .transposed = true, .quantized = kAlwaysSplit};
constexpr StackedExperts kGraniteStack = {.gate_up = ".input_linear.weight",
                                          .down = ".output_linear.weight",
                                          .other_names = {"w1", "w3", "w2"}};
constexpr StackedExperts kGptOssStack = {
    .gate_up = kGateUpStack, .down = kDownStack, .quantized = kGptOss};

}  // namespace

const std::string_view kLinearNames =
    R"(\w*(proj|linear|dense)\w*|fc_?(\d|in|out)|query|key|value|query_key_value|qkv|[qkvo])"
    R"(|w[123iqkvo]|wi_\d|[Ww]qkv|W[io]|([qkv]|out)_lin|lin\d|c_attn|c_fc)";

const ArchitectureRow& CommonRow() {
  static const auto* const kRow = new ArchitectureRow{
      .plain =
          {{R"((.*\.)?((?i:[^.]*norm[^.]*)|ln_[^.]*))", "a norm", kNormOrEmbedding},
           {R"((.*\.)?([^.]*embed(ding)?s?(_tokens?|_positions?|_in)?(_per_layer)?|wte|wpe|shared|relative_attention_bias))",
            "an embedding", kNormOrEmbedding},
           {R"(.*\.\d+\..*(layernorm|hyper_connection)\..*)", "in a norm or a hyper-connection"},
           {kRouters, "a router"},
           {R"((.*\.)?(lm_head|embed_out|proj_out|classifier|score|qa_outputs|shared_head\.head|cls\.predictions\.decoder)|output)",
            "the output head"},
           {kTowers, "in a vision or audio tower"},
           {R"(.*\.eh_proj|(.*\.)?mtp\..*)", "for multi-token prediction"},
           {R"(.*\.(dt_proj|x_proj|in_proj_(a|b|ba)|weights_proj))", kNarrowGate}},
      .fusions = {{"wk|weights_proj", "wk_weights_proj", "indexer."},
                  {"[qkv]_proj|query|key|value|w[qkv]", "qkv_proj"},
                  {"(gate|up)_proj|w[13]", "gate_up_proj"},
                  {"q_a_proj|kv_a_proj_with_mqa", "fused_qkv_a_proj"},
                  {"in_proj_(qkv|z)", "in_proj_qkvz"},
                  {"in_proj_[ab]", "in_proj_ba"}},
      .limits = {{kTransformers, kWrong, kAny, kRouters, "it builds most routers unquantized"},
                 {kVllm, kWrong, kAny, kRouters, "it builds routers unquantized"},
                 {kVllm, kWrong, kAny, kTowers, "it builds many towers unquantized"},
                 {kTransformers, kCrashes, kPacked, kTowers,
                  "it fails to initialize many towers if their weights are packed"},
                 {kTransformers, kCrashes, kPacked, kEmbeddings,
                  "it fails to initialize a packed embedding"},
                 {kVllm, kRejects, "fp8.*", kEmbeddings, "it looks up rows only in integers"}}};
  return *kRow;
}

std::span<const ArchitectureRow> ArchitectureRows() {
  static const auto* const kRows = new std::vector<ArchitectureRow>{
      {.model_types = "llama|mistral|qwen3", .packs_embedding = true},
      {.model_types = "qwen3_5_moe(_text)?", .stacked = &kQwenStack},
      {.model_types = "qwen3_vl_moe(_text)?", .stacked = &kQwenVisionStack},
      // The sweep allows for MXFP8's activations, so it passes this fault of vLLM's Marlin kernels,
      // which it sees in the schemes that have none.
      {.model_types = "llama4(_text)?",
       .limits = {{kVllm, kWrong, "mxfp8.*", R"(.*\.experts\.\d+\..*)",
                   "its output is a sixth off with this model's experts in MXFP8"}},
       .stacked = &kLlama4Stack},
      {.model_types = "granitemoe", .stacked = &kGraniteStack},
      {.model_types = "gpt_oss",
       .renames = {{R"((.*)\.self_attn\.(.*))", R"(\1.attn.\2)"}},
       .stacked = &kGptOssStack},
      {.model_types = "whisper", .renames = {{R"((.*)\.(fc\d))", R"(\1.mlp.\2)"}}},
      {.model_types = "jamba",
       .plain = {{R"(.*\.mamba\..*)", "in a Mamba layer, which vLLM builds unquantized"}},
       .renames = {{R"((.*)\.self_attn\.(.*))", R"(\1.\2)"}}},
      {.model_types = "falcon_h1",
       .plain = {{R"(.*\.mamba\..*)", "in a Mamba layer, which vLLM gives another number",
                  kNotForLoaders}},
       .renames = {{R"((.*)\.self_attn\.(.*))", R"(\1.\2)"}}},
      {.model_types = "granitemoehybrid", .renames = {{R"((.*)\.mamba\.(.*))", R"(\1.mixer.\2)"}}},
      {.model_types = "minicpm3",
       .plain = {{R"(.*\.q_a_proj)", "a layer that vLLM builds without a name", kNotForLoaders}}},
      {.model_types = "lfm2(_moe)?",
       .fusions = {{"w[13]", "w13"}},
       .renames = {{R"((.*)\.conv\.(.*))", R"(\1.short_conv.\2)"}}},
      {.model_types = "gpt2|openai-gpt|imagegpt|decision_transformer",
       .plain = {{R"(.*\.(c_\w+|q_attn))", "a Conv1D layer, which loaders do not quantize",
                  kNotForLoaders}}},
      {.model_types = "kimi_linear", .fusions = {{"([qkvbg]|f_a)_proj", "in_proj_qkvgfab"}}},
      {.model_types = "glm5_next(_text)?",
       .fusions = {{"([qkvb]|[fg]_a)_proj", "in_proj_qkvbfg_a"}}},
      {.model_types = "olmo_hybrid", .fusions = {{"[qkvg]_proj", "in_proj_qkvz", "linear_attn."}}},
      {.model_types = "step5.*",
       .fusions = {{"[qkvg]_proj|sparse_indexer_[qkz]", "qkv_indexer_proj"}}},
      {.model_types = "minimax_m3.*", .fusions = {{"[qkv]_proj|index_[qk]_proj", "qkv_proj"}}},
      {.model_types = "bailing_hybrid", .fusions = {{"[qkvb]_proj", "qkvb_proj"}}},
      {.model_types = "beam",
       .fusions = {{"([qkv]|(output_)?gate)_proj", "qkv_gate_proj", "self_attn."}}},
      {.model_types = "muse_spark(_text)?",
       .fusions = {{"([qkv]|(o_)?gate)_proj", "qkv_proj", "self_attn."}}},
      {.model_types = "deepseek_v4",
       .fusions = {{"wkv|wgate", "fused_wkv_wgate", "compressor."}, {"wkv|wq_a", "fused_wqa_wkv"}}},
      {.model_types = "inkling.*", .fusions = {{"w[qr]_du|w[kv]_dv", "qkvr"}}},
  };
  return *kRows;
}

}  // namespace narrowcast::checkpoint
