# tools/site builds this. The hooks add the pages that have no file in docs/.
site_name: Greenroom
site_dir: dist/site
# The pages then also work straight from the disk.
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

hooks:
  - tools/site_hooks/header_reference.py
  - tools/site_hooks/python_reference.py
  - tools/site_hooks/repository_pages.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            # The sources are read and not imported, so the site needs no build and no PyTorch.
            allow_inspection: false
            filters: ["!^_", "^__call__$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_section_style: list
            docstring_options: {warnings: false}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

not_in_nav: /source/

nav:
  - Overview: index.md
  - Installation: install.md
  - Tutorials:
      - Fine-tune a model that does not fit: tutorial-fine-tune.md
      - Run an ONNX file: tutorial-onnx.md
      - Embed the engine in C++: tutorial-cpp.md
  - Train a model:
      - With Trainer or Lightning: trainers.md
      - In your own loop: train-step.md
      - With torch.compile: pytorch.md
      - On several processes: data-parallel.md
      - Without Python: native-training.md
  - Run a model:
      - From Python: python.md
      - With dynamic shapes: dynamic-models.md
      - With quantised weights: quantization.md
      - Faster and smaller: optimizations.md
      - On a GPU: cuda.md
  - Control memory:
      - Fit a memory budget: budgets.md
      - Inspect a memory plan: plans.md
  - Embed the engine:
      - C++ API: api.md
      - C API: c-api.md
      - Single ops: single-ops.md
  - Reference:
      - Python package: reference/python.md
      - C++ headers: reference/cpp.md
      - C header: reference/c.md
      - Command line: runner.md
      - ONNX ops: ops.md
      - Training ops: training-ops.md
      - File formats: file-formats.md
      - Performance: performance.md
      - Changelog: changelog.md
  - Contribute:
      - Internals and glossary: architecture.md
      - Build and test: development.md
      - Add an op: adding-an-op.md
