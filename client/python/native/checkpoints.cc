// Plans and writes checkpoint folders, as the CLI does.
#include "absl/strings/str_replace.h"
#include "narrowcast/checkpoint/folder/summary.h"
#include "narrowcast/client/python/native/functions.h"
#include "narrowcast/client/python/native/plan_json.h"
#include "narrowcast/client/python/native/python_converter.h"
#include "narrowcast/engine/cpu_converter.h"
#include "narrowcast/engine/devices/open_devices.h"
#include "narrowcast/engine/local_converter.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(QuantizeOptions, schemes, rule, weights_only,
                                                ignore, include, search, calibration, compressed,
                                                largest_inputs, largest_cached, dtype, loaders,
                                                untested)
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

// False if the callback has raised an exception.
bool ReportProgress(PyObject* callback, double share) {
  const WithGil gil;
  return NoSignalCame() && Owned(PyObject_CallFunction(callback, "d", share)) != nullptr;
}

std::string SpellOptions(PyObject* callback, const checkpoint::QuantizeOptions& options) {
  const WithGil gil;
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
    const auto plan = options.value("scaled_inputs", false) ? checkpoint::PlanScaledInputs
                                                            : checkpoint::PlanDequantize;
    return plan(source, options.at("to").get<DataType>());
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
  ABSL_ASSIGN_OR_RETURN(const int64_t bytes, OutputBytes(planned.source, planned.plan));
  return Json{{"fingerprint", fingerprint},
              {"partial_folder", checkpoint::kPartialFolder},
              {"staging_folder", checkpoint::Workspace::StagingIn("")},
              {"output_bytes", bytes},
              {"steps", StepsToJson(planned.plan)}};
}

// Tensors that the caller holds. A plan for one that is not quantized reads none of their bytes.
struct DescribedSource final : checkpoint::Source {
  std::unique_ptr<checkpoint::TensorReader> NewReader() const override { return nullptr; }
};

absl::StatusOr<Json> DescribeWeights(const Json& model, const Json& options, PyObject* spell) {
  DescribedSource source;
  ABSL_RETURN_IF_ERROR(source.SetConfig(model.at("config")));
  if (IsQuantized(source)) {
    return Invalid("the config has a quantization_config; give that of the unquantized model");
  }
  for (const Json& tensor : model.at("tensors")) {
    const std::string name = tensor.at(0);
    source.tensors[name] = files::TensorInfo::Of(name, tensor.at(1), tensor.at(2).get<Shape>());
  }
  ABSL_ASSIGN_OR_RETURN(const checkpoint::Plan plan, MakePlan(source, options, spell));
  return Json{{"steps", StepsToJson(plan)}, {"notes", plan.notes}, {"config", plan.config_text}};
}

absl::StatusOr<std::unique_ptr<engine::Converter>> OpenConverter(const std::string& device,
                                                                 PyObject* convert) {
  if (convert != Py_None) return std::make_unique<PythonConverter>(convert, device);
  ABSL_ASSIGN_OR_RETURN(const engine::DeviceKind kind, engine::ParseDeviceKind(device));
  return engine::OpenLocalConverter({kind, 1});
}

absl::StatusOr<Json> Write(Planned& planned, const Json& options, PyObject* on_progress,
                           PyObject* convert) {
  for (const Json& matrix : options.at("rounded")) {
    planned.plan.steps.at(matrix.at(0)).rounded[matrix.at(1)] =
        planned.output / matrix.at(2).get<std::string>();
  }
  for (const Json& scale : options.at("global_scales")) {
    planned.plan.steps.at(scale.at(0)).global_scale = scale.at(1).get<float>();
  }
  checkpoint::Summary summary{planned.source, planned.plan};
  if (options.at("dry_run")) return ToJson(summary);
  ABSL_ASSIGN_OR_RETURN(const auto converter, OpenConverter(options.at("device"), convert));
  checkpoint::RewriteOptions rewrite{
      .output = planned.output,
      .converter = converter.get(),
      .on_progress = [&](double share) { return ReportProgress(on_progress, share); },
      .publishes = options.at("publishes"),
      .syncs = options.at("syncs")};
  if (!options.at("card").is_null()) rewrite.card = options.at("card");
  ABSL_ASSIGN_OR_RETURN(summary.rewritten, Rewrite(planned.source, planned.plan, rewrite));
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

PyObject* PlanWeights(PyObject* arguments) {
  const char* model = nullptr;
  const char* options = nullptr;
  PyObject* spell = nullptr;
  if (PyArg_ParseTuple(arguments, "ssO", &model, &options, &spell) == 0) return nullptr;
  return JsonText(
      WithoutGil([&] { return DescribeWeights(Json::parse(model), Json::parse(options), spell); }));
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
  PyObject* convert = nullptr;
  if (PyArg_ParseTuple(arguments, "O&sOO", ReadPlanned, &planned, &options, &on_progress,
                       &convert) == 0) {
    return nullptr;
  }
  return JsonText(
      WithoutGil([&] { return Write(*planned, Json::parse(options), on_progress, convert); }));
}

}  // namespace narrowcast::python
