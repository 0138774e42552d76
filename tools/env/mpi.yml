# Open MPI, for the tests of data-parallel training. Greenroom loads it at run time.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - openmpi=5.0
