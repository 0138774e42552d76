# For tools/bundle, which installs it into .deps/bundle.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - patchelf=0.19
