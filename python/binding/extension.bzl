"""Builds the extension module against one Python's headers."""

load("//tools:unity_library.bzl", "unity_library")

def extension(name, python, tags = []):
    """Defines the shared library `_core.NAME.so`.

    Args:
      name: the ABI's tag.
      python: a library with Python's headers.
      tags: for all its targets.
    """
    native.cc_library(
        name = "nanobind_" + name,
        srcs = ["@conda//:nanobind_source"],
        copts = ["-fno-strict-aliasing", "-w"],
        local_defines = ["NB_COMPACT_ASSERTIONS"],
        tags = tags,
        deps = ["@conda//:nanobind_headers", python],
    )
    native.cc_binary(
        name = "_core.{}.so".format(name),
        linkopts = ["-Wl,--version-script=$(location exports.lds)"],
        linkshared = True,
        tags = tags,
        deps = ["exports.lds", ":bindings_" + name],
    )
    unity_library(
        name = "bindings_" + name,
        srcs = native.glob(["*.cc", "*.h"]),
        copts = ["-fvisibility=hidden"],
        alwayslink = True,
        tags = tags,
        deps = [
            ":nanobind_" + name,
            "//base",
            "//base/scratch",
            "//device/collective",
            "//graph",
            "//graph/flow",
            "//session",
            "//session:engine",
            "//session/embedding",
            "@conda//:dlpack",
        ],
    )
