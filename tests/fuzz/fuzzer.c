/* fuzzer.c: gives libFuzzer the target that $FUZZ_TARGET names. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "tests/fuzz/target.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes);

static fuzz_fn *choose_target(void)
{
    const char *name = getenv("FUZZ_TARGET");
    for (size_t i = 0; name && i < FUZZ_TARGET_COUNT; i++)
        if (strcmp(fuzz_targets[i].name, name) == 0)
            return fuzz_targets[i].run;

    fputs("FUZZ_TARGET must name a folder of tests/fuzz/seeds\n", stderr);
    _Exit(2);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    static fuzz_fn *run;
    if (!run) {
        run = choose_target();
        log_set_level(LOG_LEVEL_ERROR);
    }
    run((struct text){(const char *)bytes, size_bytes});
    return 0;
}
