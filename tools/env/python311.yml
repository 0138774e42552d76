# The headers for a Python 3.11 wheel, which that interpreter's own installation may lack.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
