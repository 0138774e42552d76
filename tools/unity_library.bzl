"""Compiles the sources of each folder as one file, which parses their headers only once."""

def _joined_source_impl(ctx):
    lines = ['#include "%s"\n' % source.path for source in ctx.files.parts]
    ctx.actions.write(ctx.outputs.out, "".join(lines))

_joined_source = rule(
    implementation = _joined_source_impl,
    attrs = {
        "out": attr.output(),
        "parts": attr.label_list(allow_files = True),
    },
)

def unity_library(name, srcs, separate = [], copts = [], implementation_deps = [], **kwargs):
    """A cc_library that builds about three times as fast.

    The names in anonymous namespaces must differ within a folder. clang-tidy still reads each
    source alone, so each must include what it uses.

    Args:
      name: as for cc_library.
      srcs: as for cc_library.
      separate: those of `srcs` that must be compiled alone.
      copts: as for cc_library.
      implementation_deps: as for cc_library.
      **kwargs: as for cc_library.
    """
    joined = [source for source in srcs if source.endswith(".cc") and source not in separate]
    folders = {}
    for source in joined:
        folder, slash, _ = source.rpartition("/")
        folders.setdefault(folder + slash + name + "_unity.cc", []).append(source)
    for out, parts in folders.items():
        _joined_source(name = out.removesuffix(".cc"), out = out, parts = parts)
    native.cc_library(name = name + "_parts", textual_hdrs = joined)
    native.cc_library(
        name = name,
        srcs = folders.keys() + [source for source in srcs if source not in joined],
        # GCC takes an included source for a header.
        copts = copts + ["-Wno-subobject-linkage"],
        implementation_deps = implementation_deps + [name + "_parts"],
        linkstatic = True,
        **kwargs
    )
