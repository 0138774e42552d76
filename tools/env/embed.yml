# What tools/test_archive builds the examples with, where the system lacks one of them.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cmake=3.31
  - make=4
  - pkg-config=0.29
