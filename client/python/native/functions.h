// The module's functions. narrowcast/_native.pyi has their arguments and results.
#pragma once

#include "narrowcast/client/python/native/python_values.h"

namespace narrowcast::python {

PyObject* ConvertOnCpu(PyObject* arguments);
PyObject* ConvertOnGpu(PyObject* arguments);
PyObject* CheckScaling(PyObject* arguments);
PyObject* DescribeScales(PyObject* arguments);
PyObject* ReadErrorSums(PyObject* arguments);
PyObject* AwaitStream(PyObject* arguments);

PyObject* AddressOf(PyObject* arguments);
PyObject* AddressesIfAlike(PyObject* arguments);
PyObject* ReadDlpack(PyObject* arguments);

PyObject* WriteFile(PyObject* arguments);
PyObject* ReadFile(PyObject* arguments);

PyObject* PlanCheckpoint(PyObject* arguments);
PyObject* PlanWeights(PyObject* arguments);
PyObject* DescribePlan(PyObject* arguments);
PyObject* ReadPlannedInput(PyObject* arguments);
PyObject* PlannedGlobalScale(PyObject* arguments);
PyObject* WriteCheckpoint(PyObject* arguments);

PyObject* MakeVectors(PyObject* arguments);
PyObject* IdentifyRule(PyObject* arguments);
PyObject* DumpTables(PyObject* arguments);

}  // namespace narrowcast::python
