"""Runs clang-tidy as build actions, so that Bazel runs them in parallel and caches their results."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain")

def _flags(ctx, target):
    contexts = [target[CcInfo].compilation_context] if CcInfo in target else []
    contexts += [dep[CcInfo].compilation_context for dep in ctx.rule.attr.deps if CcInfo in dep]
    context = cc_common.merge_compilation_contexts(compilation_contexts = contexts)

    # Clang reads the standard library and the sysroot of the pinned GCC.
    prefix = find_cpp_toolchain(ctx).compiler_executable.rsplit("/bin/", 1)[0]
    flags = [
        "-std=c++20",
        "-iquote.",
        # Leaves out the stream operators of <chrono>, which nothing uses and take a second to parse.
        "-D_GLIBCXX_CHRONO_IO_H",
        "--target=x86_64-conda-linux-gnu",
        "--gcc-toolchain=" + prefix,
        "--sysroot=" + prefix + "/x86_64-conda-linux-gnu/sysroot",
    ]
    flags += ["-D" + define for define in context.defines.to_list()]
    flags += ["-iquote" + folder for folder in context.quote_includes.to_list()]
    flags += ["-I" + folder for folder in context.includes.to_list()]
    flags += ["-isystem" + folder for folder in context.system_includes.to_list()]
    flags += [flag for flag in ctx.rule.attr.copts if flag.startswith(("-D", "-include"))]
    return flags, context.headers

def _clang_tidy_impl(target, ctx):
    if ctx.rule.kind not in ("cc_binary", "cc_library", "cc_test") or target.label.workspace_name:
        return []
    flags, headers = _flags(ctx, target)
    sources = ctx.rule.files.srcs

    # The parts of a unity_library.
    for dep in getattr(ctx.rule.attr, "implementation_deps", []):
        sources = sources + dep[CcInfo].compilation_context.direct_textual_headers
    private_headers = [file for file in sources if file.extension != "cc"]
    stamps = []
    for source in sources:
        if source.extension != "cc" or not source.is_source:
            continue
        stamp = ctx.actions.declare_file("{}.{}.tidy".format(target.label.name, source.short_path))
        ctx.actions.run_shell(
            command = 'report=$("${@:2}" 2>&1) && touch "$1" || { echo "$report"; exit 1; }',
            arguments = [stamp.path, ctx.var["clang_tidy"], "--quiet", source.path, "--"] + flags,
            inputs = depset([source, ctx.file._config] + private_headers, transitive = [headers]),
            outputs = [stamp],
            mnemonic = "ClangTidy",
            progress_message = "Linting " + source.short_path,
            use_default_shell_env = True,
        )
        stamps.append(stamp)
    return [OutputGroupInfo(clang_tidy = depset(stamps))]

clang_tidy = aspect(
    implementation = _clang_tidy_impl,
    attrs = {
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
    },
    fragments = ["cpp"],
    toolchains = ["@bazel_tools//tools/cpp:toolchain_type"],
)
