find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(dlpack CONFIG REQUIRED)

add_library(narrowcast_python MODULE
  addresses.cc checkpoints.cc conversions.cc module.cc plan_json.cc python_converter.cc
  python_values.cc reference.cc stored_files.cc tables.cc)
set_target_properties(narrowcast_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so)
target_compile_definitions(narrowcast_python PRIVATE Py_LIMITED_API=0x030A0000 PY_SSIZE_T_CLEAN)
target_link_libraries(narrowcast_python PRIVATE narrowcast_engine narrowcast_checkpoint
                      narrowcast_reference Python::Module dlpack::dlpack)
# It exports only its entry point, so that its CUDA runtime cannot be confused with the process's.
target_link_options(narrowcast_python PRIVATE LINKER:--as-needed,--gc-sections
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
