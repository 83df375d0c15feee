"""The compiler's flags, for setup.py and for the tests that cross-compile."""

COMMON = ["-std=c++20", "-g0", "-fvisibility=hidden", "-Wall", "-Wextra"]
# GCC reports this one inside torch's SmallVector, and clang does not know it.
COMMON += ["-Wno-maybe-uninitialized", "-Wno-unknown-warning-option"]

# The arithmetic counts on infinities and NaNs, and on each operation being rounded as written.
# These come last, so that they undo what the user's flags say, such as -ffast-math or -Ofast.
EXACT = ["-fno-fast-math", "-ffp-contract=off"]
GCC_EXACT = ["-fno-single-precision-constant"]
X86_EXACT = ["-mfpmath=sse"]
# Given either of those two, the linker adds code that flushes denormals in the whole process.
LINKER = ["-O2", "-fno-fast-math", "-fno-unsafe-math-optimizations"]
# These make it add such code too, and have no opposite in every compiler, so the build drops them.
DROPPED = ["-mdaz-ftz", "-mpc32", "-mpc64"]

OPERATORS = ["-O2", "-DAT_PER_OPERATOR_HEADERS"]

KERNELS = ["-O3", "-fno-strict-aliasing", "-fno-wrapv"]
# Without these, GCC undoes the interleaving of their dependency chains. Clang rejects them.
GCC_KERNELS = ["-fschedule-insns", "-fsched-pressure"]

# The folders under csrc that make libmyops.so. Each list is compiled as one unit.
OPERATOR_UNITS = [
    ["ops", "ops/support", "averaging", "power", "."],
    ["autograd", "cpu/launch", "power/layer", "power/fit", "legacy"],
]
# The folders under csrc that are compiled once for each instruction set.
KERNEL_FOLDERS = ["cpu/loops", "ops/kernels", "averaging/kernels", "power/kernels"]
KERNEL_FOLDERS += ["power/layer/kernels", "power/fit/kernels"]

INSTRUCTION_SETS = {
    "x86_64": {
        "DEFAULT": "",
        "AVX2": "-DMYOPS_AVX2 -mavx2 -mfma -mf16c",
        "AVX512": "-DMYOPS_AVX512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma",
    },
    "aarch64": {"NEON": ""},
    "arm64": {"NEON": ""},
}
