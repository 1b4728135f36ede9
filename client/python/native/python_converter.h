// A Converter that hands each request to a Python function, which has a server do it. The module
// itself has no gRPC.
#pragma once

#include "narrowcast/client/python/native/python_values.h"
#include "narrowcast/engine/converter.h"

namespace narrowcast::python {

class PythonConverter final : public engine::Converter {
 public:
  // `convert` is a Converter as _native.pyi has it, and must outlive this.
  PythonConverter(PyObject* convert, std::string name)
      : convert_(convert), name_(std::move(name)) {}

  absl::StatusOr<std::string> DeviceNames() override { return name_; }

 private:
  absl::StatusOr<engine::Result> Run(const engine::Request& request,
                                     const engine::Conversion& conversion,
                                     absl::Span<uint8_t> output) override;

  PyObject* convert_;
  std::string name_;
};

}  // namespace narrowcast::python
