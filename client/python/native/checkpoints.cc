// Quantizes and dequantizes checkpoint folders, as the CLI does.
#include "narrowcast/checkpoint/folder/summary.h"
#include "narrowcast/client/python/native/functions.h"
#include "narrowcast/engine/devices/open_devices.h"
#include "narrowcast/engine/local_converter.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(QuantizeOptions, schemes, rule, weights_only, ignore, include,
                                   search, calibration, loaders, untested)
}  // namespace narrowcast::checkpoint

namespace narrowcast::python {
namespace {

struct CheckpointCall {
  std::string input;
  std::string output;
  files::Json options;
  PyObject* on_progress = nullptr;
};

// False if the callback has raised an exception, or a signal's handler has, as for Ctrl-C. It runs
// on the thread that let the GIL go.
bool ReportProgress(PyObject* callback, double share) {
  const PyGILState_STATE state = PyGILState_Ensure();
  const bool goes_on = PyErr_Occurred() == nullptr && PyErr_CheckSignals() == 0 &&
                       Owned(PyObject_CallFunction(callback, "d", share)) != nullptr;
  PyGILState_Release(state);
  return goes_on;
}

// The arguments of quantize_checkpoint that a refusal may change. JSON's strings are also Python's.
std::string KeywordsFor(const checkpoint::QuantizeOptions& options) {
  const auto literal = [](const std::vector<std::string>& values) {
    return files::Dump(values.size() == 1 ? files::Json(values[0]) : files::Json(values));
  };
  return absl::StrCat("scheme=", literal(options.schemes),
                      options.include.empty() ? "" : ", include=" + literal(options.include),
                      options.loaders.empty() ? "" : ", loaders=" + literal(options.loaders),
                      options.untested ? ", untested=True" : "");
}

absl::StatusOr<checkpoint::Plan> MakePlan(const checkpoint::Source& source,
                                          const files::Json& options) {
  if (options.contains("to")) {
    return checkpoint::PlanDequantize(source, options.at("to").get<DataType>());
  }
  auto quantize = options.get<checkpoint::QuantizeOptions>();
  quantize.spell = [](std::string_view member) {
    return absl::StrCat("`", member == "schemes" ? "scheme" : member, "`");
  };
  return checkpoint::PlanQuantize(source, quantize, KeywordsFor);
}

absl::StatusOr<std::string> RunCheckpointCall(const CheckpointCall& call) {
  ABSL_ASSIGN_OR_RETURN(const engine::DeviceKind device,
                        engine::ParseDeviceKind(call.options.at("device").get<std::string>()));
  const bool dry_run = call.options.at("dry_run");
  if (!dry_run) ABSL_RETURN_IF_ERROR(checkpoint::Workspace::CheckUsable(call.output));
  ABSL_ASSIGN_OR_RETURN(const auto source, checkpoint::Folder::Open(call.input, call.output));
  ABSL_ASSIGN_OR_RETURN(checkpoint::Plan plan, MakePlan(source, call.options));
  checkpoint::Summary summary{source, plan};
  if (!dry_run) {
    ABSL_ASSIGN_OR_RETURN(const auto converter, engine::OpenLocalConverter({device, 1}));
    const auto report = [&](double share) { return ReportProgress(call.on_progress, share); };
    ABSL_ASSIGN_OR_RETURN(
        summary.rewritten,
        checkpoint::Rewrite(source, plan, {call.output, converter.get(), report}));
  }
  return files::Dump(ToJson(summary));
}

}  // namespace

PyObject* RewriteCheckpoint(PyObject* arguments) {
  const char* input = nullptr;
  const char* output = nullptr;
  const char* options = nullptr;
  PyObject* on_progress = nullptr;
  if (PyArg_ParseTuple(arguments, "yysO", &input, &output, &options, &on_progress) == 0) {
    return nullptr;
  }
  const CheckpointCall call{input, output, files::Json::parse(options), on_progress};
  const absl::StatusOr<std::string> summary = WithoutGil([&] { return RunCheckpointCall(call); });
  if (!summary.ok()) return Raise(summary.status());
  return PyUnicode_FromString(summary->c_str());
}

}  // namespace narrowcast::python
