cmake_minimum_required(VERSION 3.26)
project(plait LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy
             OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_STRIP_TRAILING_WHITESPACE OUTPUT_VARIABLE nanobind_ROOT)
find_package(nanobind CONFIG REQUIRED)

file(GLOB kernels CONFIGURE_DEPENDS native/*/*.cpp)
list(FILTER kernels EXCLUDE REGEX "/bindings/[^/]*$")
add_library(kernels STATIC ${kernels})
target_include_directories(kernels PUBLIC native)
target_link_libraries(kernels PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
if(NOT MSVC)
  # Without contraction, vector and portable paths round alike on every machine. A loop that chooses between floats
  # is vectorised only if they cannot trap.
  target_compile_options(kernels PRIVATE -Wall -Wextra -Wno-psabi -ffp-contract=off -fno-trapping-math)
endif()

file(GLOB bindings CONFIGURE_DEPENDS native/bindings/*.cpp)
nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_DOMAIN plait ${bindings})
target_include_directories(_native SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
target_link_libraries(_native PRIVATE kernels)
install(TARGETS _native LIBRARY DESTINATION plait)
