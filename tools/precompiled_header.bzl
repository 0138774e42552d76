"""A header of standard includes that GCC reads in compiled form, saving a second on each file."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain")

def _precompiled_header_impl(ctx):
    # It is generated, because GCC looks for the compiled form beside it.
    header = ctx.actions.declare_file(ctx.label.name + ".h")
    lines = ["#define %s 1\n" % name for name in ctx.attr.macros]
    ctx.actions.write(header, "".join(lines + ["#include <%s>\n" % name for name in ctx.attr.headers]))
    compiled = ctx.actions.declare_file(header.basename + ".gch")

    toolchain = find_cpp_toolchain(ctx)
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    variables = cc_common.create_compile_variables(
        cc_toolchain = toolchain,
        feature_configuration = features,
        source_file = header.path,
        output_file = compiled.path,
        user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts,
        use_pic = True,
    )
    action = {"action_name": "c++-compile", "feature_configuration": features}
    flags = cc_common.get_memory_inefficient_command_line(variables = variables, **action)
    ctx.actions.run(
        executable = cc_common.get_tool_for_action(**action),
        arguments = ["-x", "c++-header"] + flags,
        inputs = depset([header], transitive = [toolchain.all_files]),
        outputs = [compiled],
        mnemonic = "PrecompileHeader",
        use_default_shell_env = True,
    )
    context = cc_common.create_compilation_context(headers = depset([header, compiled]))
    return [DefaultInfo(files = depset([compiled])), CcInfo(compilation_context = context)]

precompiled_header = rule(
    implementation = _precompiled_header_impl,
    doc = "Makes NAME.h, for the -include flag of sources that have the build's common flags.",
    attrs = {
        "headers": attr.string_list(),
        "macros": attr.string_list(),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    fragments = ["cpp"],
    toolchains = ["@bazel_tools//tools/cpp:toolchain_type"],
)
