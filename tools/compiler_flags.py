"""The compiler's flags, for setup.py and for the tests that cross-compile the kernels."""

COMMON = ["-std=c++20", "-g0", "-fvisibility=hidden", "-Wall", "-Wextra"]
# GCC reports this one inside torch's SmallVector, and clang does not know it.
COMMON += ["-Wno-maybe-uninitialized", "-Wno-unknown-warning-option"]

OPERATORS = ["-O2", "-DAT_PER_OPERATOR_HEADERS"]

# The kernels' compensated arithmetic counts on each operation being rounded as written.
KERNELS = ["-O3", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-wrapv"]
# Without these, GCC undoes the interleaving of their dependency chains. Clang rejects them.
GCC_KERNELS = ["-fschedule-insns", "-fsched-pressure"]

# The folders under csrc that are compiled once for each instruction set.
KERNEL_FOLDERS = ["cpu/loops", "cpu/kernels", "layer/kernels", "fit/kernels"]

INSTRUCTION_SETS = {
    "x86_64": {
        "DEFAULT": "",
        "AVX2": "-DMYOPS_AVX2 -mavx2 -mfma -mf16c",
        "AVX512": "-DMYOPS_AVX512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma",
    },
    "aarch64": {"NEON": ""},
    "arm64": {"NEON": ""},
}
