# What every build needs. ./bazelw installs it into .deps/build.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - bazel=7.7.1
  - gxx_linux-64=14
  - sysroot_linux-64=2.34
  - python=3.12
  - onednn=3.13.4=threadpool*
  - libhwy=1.4
  # Later versions no longer ship the operator test cases.
  - onnx=1.21
  - re2
  - libre2-11
  - spdlog=1.17
  - catch2=3.16
  - cli11=2
  - nlohmann_json=3.12
  - indicators=2.3
  - tbb-devel=2023
  - dlpack=1.3
  - nanobind=2.12
