add_library(narrowcast_reference STATIC
  difference.cc identify.cc output_error.cc report_text.cc rule.cc vectors.cc)
target_link_libraries(narrowcast_reference PUBLIC narrowcast_files)
# So that its inner loop is vectorized.
set_source_files_properties(output_error.cc PROPERTIES COMPILE_OPTIONS -O3)
