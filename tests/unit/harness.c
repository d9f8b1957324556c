#include "tests/unit/harness.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/macros.h"

/* Generous, for the sanitizers: it is there to end a hang, not to time anything. */
#define TIMEOUT_SECONDS 300

static struct entry {
    const char *file;
    const TTest *test;
    int runs;
} entries[2048];
static size_t entry_count;

/* Shared with the tests' processes. */
static int *skipped_count;

void harness_register(const char *file, const TTest *test, int runs)
{
    if (entry_count == COUNT_OF(entries))
        abort();
    entries[entry_count++] = (struct entry){file, test, runs};
}

void harness_skip(const char *format, ...)
{
    static int is_counted;
    *skipped_count += !is_counted;
    is_counted = 1;

    va_list args;
    va_start(args, format);
    fputs("skipped: ", stdout);
    vprintf(format, args);
    fputs("\n", stdout);
    fflush(stdout);
    va_end(args);
}

uint64_t random_next(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

double random_signed(uint64_t *state)
{
    return (double)(random_next(state) >> 11) * 0x1p-52 - 1;
}

/* Adds a suite with one case, named after the file's folder and the file. The folder is also the
 * case's tag, for CK_INCLUDE_TAGS and CK_EXCLUDE_TAGS. */
static TCase *add_file(SRunner *runner, const char *path)
{
    static char folders[COUNT_OF(entries)][32];
    static size_t folder_count;

    const char *folder = strstr(path, "unit/") + strlen("unit/");
    char *name = folders[folder_count++];
    snprintf(name, sizeof folders[0], "%.*s", (int)strcspn(folder, "/"), folder);

    TCase *tcase = tcase_create(strrchr(path, '/') + 1);
    tcase_set_timeout(tcase, TIMEOUT_SECONDS);
    tcase_set_tags(tcase, name);

    Suite *suite = suite_create(name);
    suite_add_tcase(suite, tcase);
    srunner_add_suite(runner, suite);
    return tcase;
}

int main(void)
{
    skipped_count =
        mmap(NULL, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (skipped_count == MAP_FAILED)
        return EXIT_FAILURE;

    SRunner *runner = srunner_create(NULL);
    TCase *tcase = NULL;
    for (size_t i = 0; i < entry_count; i++) {
        if (i == 0 || strcmp(entries[i].file, entries[i - 1].file) != 0)
            tcase = add_file(runner, entries[i].file);
        tcase_add_loop_test(tcase, entries[i].test, 0, entries[i].runs);
    }
    srunner_run_all(runner, CK_SILENT);

    int failed = srunner_ntests_failed(runner);
    int passed = srunner_ntests_run(runner) - failed - *skipped_count;
    if (failed > 0)
        srunner_print(runner, CK_NORMAL);
    printf("unit: %d passed, %d failed, %d skipped\n", passed, failed, *skipped_count);

    srunner_free(runner);
    return failed == 0 && passed > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
