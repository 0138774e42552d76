workspace(name = "greenroom")

# Bazel's default workspace would download these three. The native rules are all that we use.
local_repository(
    name = "bazel_skylib",
    path = "third_party/native_rules",
)

local_repository(
    name = "rules_cc",
    path = "third_party/native_rules",
)

local_repository(
    name = "rules_python",
    path = "third_party/native_rules",
)

# ./bazelw fills .deps.
new_local_repository(
    name = "conda",
    build_file = "//third_party:conda.BUILD",
    path = ".deps/build",
)

new_local_repository(
    name = "caf",
    build_file = "//third_party:caf.BUILD",
    path = ".deps/caf/usr",
)

# Only the wheel for Python 3.11 needs it, and installs it.
new_local_repository(
    name = "python311",
    build_file = "//third_party:python311.BUILD",
    path = ".deps/python311",
)

load("//third_party/cuda:toolkit.bzl", "cuda_toolkit")

cuda_toolkit(name = "cuda")
