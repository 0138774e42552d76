# The CUDA compiler, headers and libraries. GREENROOM_CUDA=install ./bazelw puts them in .deps/cuda.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-version=13.0
  - cuda-nvcc-impl
  - cuda-cudart-dev
  - cuda-nvrtc-dev
  - cuda-nvtx-dev
  - libcublas-dev
  - libcudnn-dev=9
