// Runs a request on the CPU, or queues it on a CUDA stream. Python allocates every result.
#include "narrowcast/client/python/native/functions.h"
#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/cpu_converter.h"
#include "narrowcast/engine/devices/on_stream.h"
#include "narrowcast/engine/scale_store.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::python {
namespace {

using engine::Purpose;

// A request, with its tensors still as Python gave them.
struct Arguments {
  engine::Request request;
  Operand input;
  Operand output;
  Operand scale;
  Operand zero_point;
  Operand global_scale;
  Operand range;
  Operand importance;

  void AttachTensors(bool input_on_host, bool scaling_on_host) {
    request.input = input.ToTensor(input_on_host).value_or(engine::Tensor{});
    request.to = output.type;
    request.scaling.scale = scale.ToTensor(scaling_on_host);
    request.scaling.zero_point = zero_point.ToTensor(scaling_on_host);
    request.scaling.global_scale = global_scale.ToTensor(scaling_on_host);
    request.scaling.range = range.ToTensor(scaling_on_host);
    request.scaling.importance = importance.ToTensor(input_on_host);
  }
};

// A tuple of numbers, in the order of ModeOptions().
int ReadModes(PyObject* object, void* modes) {
  for (Py_ssize_t i = 0; const internal::ModeOption& option : internal::ModeOptions()) {
    PyObject* const number = PyTuple_GetItem(object, i++);
    if (number == nullptr) return 0;
    option.set(*static_cast<Modes*>(modes), static_cast<int>(PyLong_AsLong(number)));
  }
  return PyErr_Occurred() == nullptr ? 1 : 0;
}

int ReadArguments(PyObject* object, void* arguments) {
  auto& [request, input, output, scale, zero_point, global_scale, range, importance] =
      *static_cast<Arguments*>(arguments);
  PyObject* scaling = nullptr;
  PyObject* seed = nullptr;
  if (PyArg_ParseTuple(object, "O&O&O&OlO", ReadOperand, &input, ReadOperand, &output, ReadModes,
                       &request.modes, &seed, &request.first_index, &scaling) == 0) {
    return 0;
  }
  if (seed != Py_None) request.seed = PyLong_AsUnsignedLongLongMask(seed);
  if (scaling == Py_None) return 1;
  int quantizes = 0;
  int search = 0;
  const int read = PyArg_ParseTuple(scaling, "pO&bbO&O&O&O&pO&", &quantizes, ReadShape,
                                    &request.scaling.block_shape, &request.scaling.rule,
                                    &request.scaling.scale_type, ReadOperand, &scale, ReadOperand,
                                    &zero_point, ReadOperand, &global_scale, ReadOperand, &range,
                                    &search, ReadOperand, &importance);
  request.scaling.search = search != 0;
  request.operation =
      quantizes != 0 ? engine::Operation::kQuantize : engine::Operation::kDequantize;
  return read;
}

// Python's (seed, restored, inputs, scales, global scales), with 0 or empty lists for none.
int ReadExtras(PyObject* object, void* stream_work) {
  auto& work = *static_cast<engine::StreamWork*>(stream_work);
  return object == Py_None
             ? 1
             : PyArg_ParseTuple(object, "O&O&O&O&O&", ReadAddress, &work.seed, ReadAddress,
                                &work.restored, ReadAddresses, &work.inputs, ReadAddresses,
                                &work.scales, ReadAddresses, &work.global_scales);
}

// If it fails, Python has raised an exception, which Raise then lets stand.
absl::StatusOr<void*> CallAllocator(PyObject* allocate, Purpose purpose, DataType type,
                                    ShapeView shape) {
  const Owned result(PyObject_CallFunction(allocate, "iiN", static_cast<int>(purpose),
                                           static_cast<int>(type), ShapeTuple(shape)));
  void* address = nullptr;
  if (result == nullptr || ReadAddress(result.get(), static_cast<void*>(&address)) == 0) {
    return absl::ResourceExhaustedError("an allocation failed");
  }
  return address;
}

absl::Status DeliverScales(const engine::Scaling& scaling, PyObject* allocate) {
  for (const auto& [purpose, tensor] : {std::pair(Purpose::kScale, &scaling.scale),
                                        {Purpose::kZeroPoint, &scaling.zero_point},
                                        {Purpose::kGlobalScale, &scaling.global_scale}}) {
    if (!tensor->has_value()) continue;
    const auto& [type, shape, data] = **tensor;
    ABSL_ASSIGN_OR_RETURN(void* const address, CallAllocator(allocate, purpose, type, shape));
    engine::CopyFromCord(data, address);
  }
  return absl::OkStatus();
}

}  // namespace

PyObject* ConvertOnCpu(PyObject* arguments) {
  // Under this, a call is over sooner than another thread could take the GIL and give it back.
  constexpr int64_t kMostBytesUnderGil = int64_t{16} << 10;
  Arguments given;
  PyObject* allocate = nullptr;
  int report_error = 0;
  int threads = 0;
  if (PyArg_ParseTuple(arguments, "O&Opi", ReadArguments, &given, &allocate, &report_error,
                       &threads) == 0) {
    return nullptr;
  }
  given.AttachTensors(true, true);
  given.request.report_error = report_error != 0;
  const absl::Span<uint8_t> output(static_cast<uint8_t*>(given.output.address),
                                   given.output.bytes());
  const auto convert = [&] {
    return engine::CpuConverter(threads, NoSignalCame).ConvertInto(given.request, output);
  };
  const absl::StatusOr<engine::Result> result =
      given.input.bytes() <= kMostBytesUnderGil ? convert() : WithoutGil(convert);
  absl::Status status = result.status();
  if (status.ok() && result->scaling) status = DeliverScales(*result->scaling, allocate);
  if (!status.ok()) return Raise(status);
  const QuantizationError error = result->error.value_or(QuantizationError{});
  return Py_BuildValue("KKdd", static_cast<unsigned long long>(result->counts.overflow),
                       static_cast<unsigned long long>(result->counts.nan), error.max_abs_error,
                       error.snr_db());
}

PyObject* ConvertOnGpu(PyObject* arguments) {
  Arguments given;
  PyObject* allocate = nullptr;
  engine::StreamWork work;
  int scaling_on_gpu = 0;
  int counts = 0;
  int report_error = 0;
  if (PyArg_ParseTuple(arguments, "O&OiO&pppO&", ReadArguments, &given, &allocate, &work.ordinal,
                       ReadAddress, &work.stream, &scaling_on_gpu, &counts, &report_error,
                       ReadExtras, &work) == 0) {
    return nullptr;
  }
  work.input = given.input.address;
  work.output = given.output.address;
  work.scaling_on_gpu = scaling_on_gpu != 0;
  work.scale = given.scale.address;
  work.zero_point = given.zero_point.address;
  work.global_scale = given.global_scale.address;
  work.importance = given.importance.address;
  given.request.report_error = report_error != 0;
  work.counts = counts != 0;
  given.AttachTensors(false, !work.scaling_on_gpu);
  const absl::Status status =
      ConvertOnStream(given.request, work, [&](Purpose purpose, DataType type, ShapeView shape) {
        return CallAllocator(allocate, purpose, type, shape);
      });
  if (!status.ok()) return Raise(status);
  Py_RETURN_NONE;
}

PyObject* CheckScaling(PyObject* arguments) {
  Arguments given;
  if (PyArg_ParseTuple(arguments, "O&", ReadArguments, &given) == 0) return nullptr;
  given.AttachTensors(false, true);
  const absl::StatusOr<engine::Conversion> conversion = engine::Describe(given.request);
  if (!conversion.ok()) return Raise(conversion.status());
  const absl::Status status = engine::ScaleStore().Load(*conversion, given.request.scaling);
  if (!status.ok()) return Raise(status);
  Py_RETURN_NONE;
}

PyObject* DescribeScales(PyObject* arguments) {
  Arguments given;
  if (PyArg_ParseTuple(arguments, "O&", ReadArguments, &given) == 0) return nullptr;
  given.AttachTensors(false, false);
  const absl::StatusOr<engine::Conversion> conversion = engine::Describe(given.request);
  if (!conversion.ok()) return Raise(conversion.status());
  return Py_BuildValue("iii", static_cast<int>(conversion->scaled.scale_type),
                       static_cast<int>(conversion->has_zero_points),
                       static_cast<int>(conversion->has_global_scale));
}

PyObject* ReadErrorSums(PyObject* arguments) {
  void* address = nullptr;
  if (PyArg_ParseTuple(arguments, "O&", ReadAddress, &address) == 0) return nullptr;
  const QuantizationError error = engine::ReadErrorSums(address);
  return Py_BuildValue("dd", error.max_abs_error, error.snr_db());
}

PyObject* AwaitStream(PyObject* arguments) {
  int ordinal = 0;
  void* stream = nullptr;
  if (PyArg_ParseTuple(arguments, "iO&", &ordinal, ReadAddress, &stream) == 0) return nullptr;
  const absl::Status status = WithoutGil([&] { return engine::AwaitStream(ordinal, stream); });
  if (!status.ok()) return Raise(status);
  Py_RETURN_NONE;
}

}  // namespace narrowcast::python
