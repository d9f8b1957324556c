#include <glob.h>
#include <sched.h>
#include <stdlib.h>

#include "kernels/cpu/blas.h"
#include "kernels/cpu/features.h"
#include "tests/unit/kernels/rig.h"

TEST(the_environment_chooses_the_instruction_set)
{
    struct error err;
    struct device *cpu;
    setenv("TENSORD_CPU_ISA", "mmx", 1);
    ASSERT_FAILS(cpu_open(1, &cpu, &err), ST_INVALID, "TENSORD_CPU_ISA is \"mmx\"");
    ck_assert(strstr(err.text, " portable"));

    setenv("TENSORD_CPU_ISA", "portable", 1);
    ASSERT_OK(cpu_open(1, &cpu, &err));
    struct tensor row = tensor_dense(NULL, DT_F32, &SHAPE(8));
    struct call_draft signature = {.in = {row}, .out = {row}};
    ck_assert_str_eq(kernel_find(cpu, "softmax", CALL_OF(&signature))->name, "portable");
    cpu->ops->close(cpu);
}

TEST(only_a_processor_with_narrow_products_has_faster_precisions)
{
    ck_assert_ptr_null(cpu_faster_precisions(CPU_AVX2 | CPU_AVX512 | CPU_ADDERS));
    ck_assert_str_eq(cpu_faster_precisions(CPU_NEON | CPU_DOTPROD), "int8");
    ck_assert_str_eq(cpu_faster_precisions(CPU_AVX512 | CPU_VNNI), "int8");
    ck_assert_str_eq(cpu_faster_precisions(CPU_AVX512 | CPU_VNNI | CPU_BF16), "bf16 or int8");
}

static size_t count_threads(void)
{
    glob_t found;
    ck_assert_int_eq(glob("/proc/self/task/*", 0, NULL, &found), 0);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

TEST(loading_openblas_starts_no_thread_and_keeps_the_affinity)
{
    cpu_set_t before;
    cpu_set_t after;
    ck_assert_int_eq(sched_getaffinity(0, sizeof before, &before), 0);
    size_t threads = count_threads();

    struct error err;
    struct openblas *blas;
    ASSERT_OK(blas_open(&blas, &err));
    if (!blas) {
        harness_skip("OpenBLAS is not installed");
        return;
    }

    ck_assert_uint_eq(count_threads(), threads);
    ck_assert_int_eq(sched_getaffinity(0, sizeof after, &after), 0);
    ck_assert(CPU_EQUAL(&before, &after));
    blas_close(blas);
}
