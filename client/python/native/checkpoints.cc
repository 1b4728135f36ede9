// Plans and writes checkpoint folders, as the CLI does.
#include "absl/strings/str_replace.h"
#include "narrowcast/checkpoint/folder/summary.h"
#include "narrowcast/client/python/native/functions.h"
#include "narrowcast/engine/cpu_converter.h"
#include "narrowcast/engine/devices/open_devices.h"
#include "narrowcast/engine/local_converter.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(QuantizeOptions, schemes, rule, weights_only,
                                                ignore, include, search, calibration, compressed,
                                                loaders, untested)
}  // namespace narrowcast::checkpoint

namespace narrowcast::python {
namespace {

using files::Json;

constexpr const char* kCapsuleName = "narrowcast.plan";

// What a capsule holds. It is for one thread at a time.
struct Planned {
  std::filesystem::path output;
  checkpoint::Folder source;
  checkpoint::Plan plan;
  engine::CpuConverter converter{1};
  checkpoint::MatrixReader reader{source, converter};
  checkpoint::StepRunner runner{plan, converter, 1, [](int64_t /*bytes*/) { return true; }};
};

int ReadPlanned(PyObject* capsule, void* planned) {
  void* const held = PyCapsule_GetPointer(capsule, kCapsuleName);
  *static_cast<Planned**>(planned) = static_cast<Planned*>(held);
  return held != nullptr ? 1 : 0;
}

// These two call Python from the thread that let the GIL go. An exception stays raised.
//
// False if the callback has raised one, or a signal's handler has, as for Ctrl-C.
bool ReportProgress(PyObject* callback, double share) {
  const PyGILState_STATE state = PyGILState_Ensure();
  const bool goes_on = PyErr_Occurred() == nullptr && PyErr_CheckSignals() == 0 &&
                       Owned(PyObject_CallFunction(callback, "d", share)) != nullptr;
  PyGILState_Release(state);
  return goes_on;
}

std::string SpellOptions(PyObject* callback, const checkpoint::QuantizeOptions& options) {
  const PyGILState_STATE state = PyGILState_Ensure();
  const absl::Cleanup release = [state] { PyGILState_Release(state); };
  if (PyErr_Occurred() != nullptr) return "";
  const Owned text(PyObject_CallFunction(callback, "s", files::Dump(Json(options)).c_str()));
  const char* const spelled = text ? PyUnicode_AsUTF8AndSize(text.get(), nullptr) : nullptr;
  return spelled == nullptr ? "" : spelled;
}

std::string AsKeyword(std::string_view member) {
  return absl::StrCat("`", member == "schemes" ? "scheme" : member, "`");
}

std::string AsFlag(std::string_view member) {
  return "--" + absl::StrReplaceAll(member, {{"schemes", "scheme"}, {"_", "-"}});
}

absl::StatusOr<checkpoint::Plan> MakePlan(const checkpoint::Source& source, const Json& options,
                                          PyObject* spell) {
  if (options.contains("to")) {
    return checkpoint::PlanDequantize(source, options.at("to").get<DataType>());
  }
  auto quantize = options.get<checkpoint::QuantizeOptions>();
  quantize.spell = options.value("as_flags", false) ? AsFlag : AsKeyword;
  return checkpoint::PlanQuantize(
      source, quantize, [spell](const auto& other) { return SpellOptions(spell, other); });
}

absl::StatusOr<std::unique_ptr<Planned>> Open(const char* input, const char* output,
                                              const Json& options, PyObject* spell) {
  if (!options.value("dry_run", false)) {
    ABSL_RETURN_IF_ERROR(checkpoint::Workspace::CheckUsable(output));
  }
  ABSL_ASSIGN_OR_RETURN(checkpoint::Folder source, checkpoint::Folder::Open(input, output));
  ABSL_ASSIGN_OR_RETURN(checkpoint::Plan plan, MakePlan(source, options, spell));
  return std::make_unique<Planned>(output, std::move(source), std::move(plan));
}

absl::StatusOr<Json> Describe(const Planned& planned) {
  ABSL_ASSIGN_OR_RETURN(const std::string fingerprint, Fingerprint(planned.source, planned.plan));
  Json steps = Json::array();
  for (size_t index = 0; index < planned.plan.steps.size(); ++index) {
    const checkpoint::Step& step = planned.plan.steps[index];
    const checkpoint::Encoding& output = step.output;
    if (!step.scheme) continue;
    steps.push_back({{"step", index},
                     {"name", step.input.name},
                     {"matrices", output.rows / output.matrix_rows},
                     {"shape", {output.matrix_rows, output.columns}},
                     {"dtype", Name(output.type)},
                     {"rule", Name(step.scheme->rule)},
                     {"block_shape", {output.block_rows, output.block_columns}},
                     {"scale_dtype", Name(output.scale_type)},
                     {"search", step.scheme->search}});
  }
  return Json{{"fingerprint", fingerprint},
              {"partial_folder", checkpoint::kPartialFolder},
              {"staging_folder", checkpoint::Workspace::StagingIn("")},
              {"steps", steps}};
}

absl::StatusOr<Json> Write(Planned& planned, const Json& options, PyObject* on_progress) {
  ABSL_ASSIGN_OR_RETURN(const engine::DeviceKind device,
                        engine::ParseDeviceKind(options.at("device").get<std::string>()));
  for (const Json& matrix : options.at("rounded")) {
    planned.plan.steps.at(matrix.at(0)).rounded[matrix.at(1)] =
        planned.output / matrix.at(2).get<std::string>();
  }
  checkpoint::Summary summary{planned.source, planned.plan};
  if (options.at("dry_run")) return ToJson(summary);
  ABSL_ASSIGN_OR_RETURN(const auto converter, engine::OpenLocalConverter({device, 1}));
  const auto report = [&](double share) { return ReportProgress(on_progress, share); };
  ABSL_ASSIGN_OR_RETURN(summary.rewritten, checkpoint::Rewrite(planned.source, planned.plan,
                                                               {planned.output, converter.get(),
                                                                report, options.at("publishes")}));
  return ToJson(summary);
}

PyObject* JsonText(const absl::StatusOr<Json>& json) {
  return json.ok() ? PyUnicode_FromString(files::Dump(*json).c_str()) : Raise(json.status());
}

}  // namespace

PyObject* PlanCheckpoint(PyObject* arguments) {
  const char* input = nullptr;
  const char* output = nullptr;
  const char* options = nullptr;
  PyObject* spell = nullptr;
  if (PyArg_ParseTuple(arguments, "yysO", &input, &output, &options, &spell) == 0) return nullptr;
  auto planned = WithoutGil([&] { return Open(input, output, Json::parse(options), spell); });
  if (!planned.ok()) return Raise(planned.status());
  return PyCapsule_New(planned->release(), kCapsuleName, [](PyObject* capsule) {
    delete static_cast<Planned*>(PyCapsule_GetPointer(capsule, kCapsuleName));
  });
}

PyObject* DescribePlan(PyObject* arguments) {
  Planned* planned = nullptr;
  if (PyArg_ParseTuple(arguments, "O&", ReadPlanned, &planned) == 0) return nullptr;
  return JsonText(Describe(*planned));
}

PyObject* ReadPlannedInput(PyObject* arguments) {
  Planned* planned = nullptr;
  Py_ssize_t step = 0;
  checkpoint::Window window;
  if (PyArg_ParseTuple(arguments, "O&nlll", ReadPlanned, &planned, &step, &window.row, &window.rows,
                       &window.columns) == 0) {
    return nullptr;
  }
  const checkpoint::Weight& weight = planned->plan.steps.at(step).input;
  const absl::StatusOr<absl::Cord> data =
      WithoutGil([&] { return planned->reader.Read(weight.Slice(window), weight.type); });
  if (!data.ok()) return Raise(data.status());
  return StoredTensor(engine::Tensor{weight.type, {window.rows, window.columns}, *data});
}

PyObject* PlannedGlobalScale(PyObject* arguments) {
  Planned* planned = nullptr;
  Py_ssize_t index = 0;
  if (PyArg_ParseTuple(arguments, "O&n", ReadPlanned, &planned, &index) == 0) return nullptr;
  const checkpoint::Step& step = planned->plan.steps.at(index);
  if (step.fused.empty()) Py_RETURN_NONE;
  const absl::StatusOr<float> scale =
      WithoutGil([&] { return planned->runner.SharedGlobalScale(step, planned->reader); });
  return scale.ok() ? PyFloat_FromDouble(*scale) : Raise(scale.status());
}

PyObject* WriteCheckpoint(PyObject* arguments) {
  Planned* planned = nullptr;
  const char* options = nullptr;
  PyObject* on_progress = nullptr;
  if (PyArg_ParseTuple(arguments, "O&sO", ReadPlanned, &planned, &options, &on_progress) == 0) {
    return nullptr;
  }
  return JsonText(WithoutGil([&] { return Write(*planned, Json::parse(options), on_progress); }));
}

}  // namespace narrowcast::python
