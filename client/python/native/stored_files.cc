// Writes and reads .safetensors files, with the CLI's own code.
#include <fcntl.h>

#include <string>

#include "narrowcast/client/python/native/functions.h"
#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/conversion.h"
#include "narrowcast/files/codecs.h"
#include "narrowcast/files/file.h"

namespace narrowcast::python {
namespace {

// What could not be dequantized is refused now, and not when the file is needed.
absl::Status CheckScaling(const files::NamedTensor& tensor) {
  return engine::Describe({.operation = engine::Operation::kDequantize,
                           .input = {tensor.type, tensor.shape},
                           .to = tensor.source_type,
                           .scaling = *tensor.scaling})
      .status();
}

int ReadEntry(PyObject* entry, files::NamedTensor& tensor) {
  const char* name = nullptr;
  Py_ssize_t name_size = 0;
  Operand values;
  Operand scale;
  Operand zero_point;
  Operand global_scale;
  Shape block_shape;
  if (PyArg_ParseTuple(entry, "s#O&bO&O&O&O&", &name, &name_size, ReadOperand, &values,
                       &tensor.source_type, ReadShape, &block_shape, ReadOperand, &scale,
                       ReadOperand, &zero_point, ReadOperand, &global_scale) == 0) {
    return 0;
  }
  tensor.name.assign(name, name_size);
  tensor.type = values.type;
  tensor.shape = values.shape;
  tensor.data = engine::Borrow(values.address, values.bytes());
  if (tensor.source_type == DataType{}) return 1;
  tensor.scaling = {.block_shape = block_shape,
                    .scale = scale.ToTensor(true),
                    .zero_point = zero_point.ToTensor(true),
                    .global_scale = global_scale.ToTensor(true)};
  const absl::Status status = CheckScaling(tensor);
  if (!status.ok()) Raise(Prefixed(status, "tensor ", files::Quoted(tensor.name), ": "));
  return status.ok() ? 1 : 0;
}

PyObject* StoredEntry(const files::NamedTensor& tensor) {
  if (!tensor.foreign_type.empty()) {
    return Raise(Invalid("tensor ", files::Quoted(tensor.name), " is ",
                         files::Quoted(tensor.foreign_type), ", which Narrowcast has no type for"));
  }
  const engine::Scaling scaling = tensor.scaling.value_or(engine::Scaling{});
  return Py_BuildValue("s#NiNNNN", tensor.name.data(), std::ssize(tensor.name),
                       StoredTensor(engine::Tensor{tensor.type, tensor.shape, tensor.data}),
                       static_cast<int>(tensor.source_type), ShapeTuple(scaling.block_shape),
                       StoredTensor(scaling.scale), StoredTensor(scaling.zero_point),
                       StoredTensor(scaling.global_scale));
}

}  // namespace

PyObject* WriteFile(PyObject* arguments) {
  const char* path = nullptr;
  PyObject* entries = nullptr;
  if (PyArg_ParseTuple(arguments, "yO!", &path, &PyList_Type, &entries) == 0) return nullptr;
  files::TensorFile file;
  for (Py_ssize_t i = 0; i < PyList_Size(entries); ++i) {
    if (ReadEntry(PyList_GetItem(entries, i), file.tensors.emplace_back()) == 0) return nullptr;
  }
  const absl::Status status = WithoutGil([&] {
    const absl::StatusOr<absl::Cord> bytes = files::EncodeSafetensors(file);
    return bytes.ok() ? files::WriteAtomically(path, *bytes) : bytes.status();
  });
  if (!status.ok()) return Raise(status);
  Py_RETURN_NONE;
}

PyObject* ReadFile(PyObject* arguments) {
  const char* path = nullptr;
  if (PyArg_ParseTuple(arguments, "y", &path) == 0) return nullptr;
  const absl::StatusOr<absl::Cord> bytes = WithoutGil([&]() -> absl::StatusOr<absl::Cord> {
    ABSL_ASSIGN_OR_RETURN(const files::File opened, files::File::Open(path, O_RDONLY));
    // Not mapped, or a file that is truncated meanwhile would kill the interpreter.
    return opened.size() > 0 ? opened.ReadAt(0, opened.size()) : opened.ReadAll();
  });
  if (!bytes.ok()) return Raise(bytes.status());
  const absl::StatusOr<files::TensorFile> file = files::DecodeSafetensors(*bytes);
  if (!file.ok()) return Raise(Prefixed(file.status(), files::Quoted(path), ": "));
  Owned entries(PyList_New(0));
  if (entries == nullptr) return nullptr;
  for (const files::NamedTensor& tensor : file->tensors) {
    const Owned entry(StoredEntry(tensor));
    if (entry == nullptr || PyList_Append(entries.get(), entry.get()) != 0) return nullptr;
  }
  return entries.release();
}

}  // namespace narrowcast::python
