# Runs during an install. Copies the environment's libraries that `files` need into lib/kerf/deps, with
# their licences, and points the files at those. Only the C library comes from the system.

cmake_policy(VERSION 3.29...4.3)

set(prefix "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
set(own lib/kerf)
set(deps "${prefix}/${own}/deps")

list(TRANSFORM files PREPEND "${build}/" OUTPUT_VARIABLE built)
file(GET_RUNTIME_DEPENDENCIES
  EXECUTABLES ${built}
  RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES "^libkerf_" "^libopenvino" "^ld-linux" "^lib(c|dl|m|pthread|resolv|rt|util)\\.so")

file(REMOVE_RECURSE "${deps}")
file(MAKE_DIRECTORY "${deps}")
foreach(library ${libraries})
  cmake_path(GET library FILENAME name)
  # As a file under the name that is asked for, since a wheel cannot hold links.
  file(COPY_FILE "${library}" "${deps}/${name}")
  if(name MATCHES "^lib(stdc\\+\\+|gcc_s)")  # These come with their debugging information.
    execute_process(COMMAND "${strip}" --strip-debug "${deps}/${name}" COMMAND_ERROR_IS_FATAL ANY)
  endif()
  list(APPEND names "${name}")
endforeach()

# The compiler adds the environment's path to whatever CMake asks for, so CMake cannot take it out.
foreach(file ${files})
  cmake_path(GET file PARENT_PATH folder)
  cmake_path(RELATIVE_PATH own BASE_DIRECTORY "${folder}" OUTPUT_VARIABLE path)
  set(rpath "$ORIGIN/${path}:$ORIGIN/${path}/deps")
  if(file MATCHES "openvino")  # Beside kerf's Python package, or behind a link of the user's.
    string(APPEND rpath ":$ORIGIN/../../../../openvino/libs:$ORIGIN/openvino")
  endif()
  execute_process(
    COMMAND "${patchelf}" --force-rpath --set-rpath "${rpath}" "${prefix}/${file}"
    COMMAND_ERROR_IS_FATAL ANY)
endforeach()

# Each package's record lists its files, and says where its licence texts were unpacked.
string(REPLACE "+" "\\+" names "${names}")
list(JOIN names "|" names)
file(GLOB records "${environment}/conda-meta/*.json")
foreach(record ${records})
  file(READ "${record}" json)
  if(NOT json MATCHES "\"(lib/(${names}|libnghttp2\\.a)|include/hwy/highway\\.h)\"")
    continue()
  endif()
  foreach(key name version license extracted_package_dir)
    string(JSON ${key} GET "${json}" ${key})
  endforeach()
  string(APPEND notice "${name} ${version}: ${license}\n")
  if(EXISTS "${extracted_package_dir}/info/licenses")
    file(COPY "${extracted_package_dir}/info/licenses/"
         DESTINATION "${prefix}/share/doc/kerf/third-party/${name}")
  elseif(NOT EXISTS "${extracted_package_dir}")
    message(STATUS "The licence text of ${name} is left out, since the package cache was cleaned")
  endif()
endforeach()
file(WRITE "${prefix}/share/doc/kerf/third-party/PACKAGES" "${notice}")
