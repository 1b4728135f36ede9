// narrowcast._native: the engine, for the Python package's own use.
#include <array>
#include <exception>
#include <new>

#include "narrowcast/client/python/native/functions.h"

namespace narrowcast::python {
namespace {

// The standard library throws when it runs out of memory or of threads.
template <PyObject* (*kFunction)(PyObject*)>
PyObject* Guarded(PyObject* /*module*/, PyObject* arguments) {
  try {
    return kFunction(arguments);
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const std::exception& error) {
    return Raise(absl::InternalError(error.what()));
  }
}

auto methods = std::to_array<PyMethodDef>({
    {"convert_on_cpu", Guarded<ConvertOnCpu>, METH_VARARGS},
    {"convert_on_gpu", Guarded<ConvertOnGpu>, METH_VARARGS},
    {"check_scaling", Guarded<CheckScaling>, METH_VARARGS},
    {"describe_scales", Guarded<DescribeScales>, METH_VARARGS},
    {"read_error_sums", Guarded<ReadErrorSums>, METH_VARARGS},
    {"await_stream", Guarded<AwaitStream>, METH_VARARGS},
    {"address_of", Guarded<AddressOf>, METH_VARARGS},
    {"addresses_if_alike", Guarded<AddressesIfAlike>, METH_VARARGS},
    {"read_dlpack", Guarded<ReadDlpack>, METH_VARARGS},
    {"write_file", Guarded<WriteFile>, METH_VARARGS},
    {"read_file", Guarded<ReadFile>, METH_VARARGS},
    {"plan_checkpoint", Guarded<PlanCheckpoint>, METH_VARARGS},
    {"plan_weights", Guarded<PlanWeights>, METH_VARARGS},
    {"describe_plan", Guarded<DescribePlan>, METH_VARARGS},
    {"read_planned_input", Guarded<ReadPlannedInput>, METH_VARARGS},
    {"planned_global_scale", Guarded<PlannedGlobalScale>, METH_VARARGS},
    {"write_checkpoint", Guarded<WriteCheckpoint>, METH_VARARGS},
    {"make_vectors", Guarded<MakeVectors>, METH_VARARGS},
    {"identify", Guarded<IdentifyRule>, METH_VARARGS},
    {"dump_tables", Guarded<DumpTables>, METH_VARARGS},
    {},
});

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "narrowcast._native", nullptr, 0, methods.data()};

}  // namespace
}  // namespace narrowcast::python

PyMODINIT_FUNC PyInit__native() { return PyModuleDef_Init(&narrowcast::python::definition); }
