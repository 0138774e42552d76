# Formatters and linters. tools/lint installs them into .deps/lint.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - clang-tools=22.1
  # For the compiler headers that clang-tidy reads.
  - clang-22=22.1
  - buildifier=8.5.1
  - ruff=0.16.9
  - mypy=2.3.0
  - numpy=2
