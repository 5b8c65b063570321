# Only Highway's headers, so that the libraries in other people's processes need no more of them.
find_path(HIGHWAY_INCLUDE hwy/highway.h REQUIRED)
add_library(kerf_kernels STATIC bags.cc pool_rows.cc pooled_lookup.cc)
target_include_directories(kerf_kernels SYSTEM PRIVATE ${HIGHWAY_INCLUDE})
target_link_libraries(kerf_kernels PUBLIC kerf_base)
