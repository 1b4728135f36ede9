add_library(narrowcast_files STATIC
  file.cc json.cc name_patterns.cc safetensors/header.cc safetensors/stored_tensors.cc)
target_link_libraries(narrowcast_files PUBLIC narrowcast_engine_cpu absl::str_format
                      nlohmann_json::nlohmann_json re2::re2)
# Has each JSON value keep its place in the text.
target_compile_definitions(narrowcast_files PUBLIC JSON_DIAGNOSTIC_POSITIONS=1)

# The formats that only the CLI reads and writes.
if(NARROWCAST_GRPC)
  find_library(ICONV_LIBRARY iconv REQUIRED)
  find_library(ZIP_LIBRARY zip REQUIRED)
  add_library(narrowcast_formats STATIC
    foreign_formats.cc tensor_file.cc npy/npy.cc npy/npz.cc text/hex.cc text/json_array.cc
    text/lines.cc text/number.cc text/number_list.cc text/table.cc text/text.cc text/totals.cc)
  target_link_libraries(narrowcast_formats PUBLIC narrowcast_files
                        PRIVATE ${ICONV_LIBRARY} ${ZIP_LIBRARY})
endif()
