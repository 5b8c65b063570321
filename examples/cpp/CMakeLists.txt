cmake_minimum_required(VERSION 3.29)
project(kerf_example LANGUAGES CXX)

find_package(kerf 0.1 CONFIG REQUIRED)

add_executable(plan_and_ask plan_and_ask.cc)
target_link_libraries(plan_and_ask PRIVATE kerf::core kerf::client)
