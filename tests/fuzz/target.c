#include "tests/fuzz/target.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "kernels/devices.h"

#define FUZZ_ENTRY(name) {#name, fuzz_##name},
const struct fuzz_target fuzz_targets[FUZZ_TARGET_COUNT] = {FUZZ_TARGETS(FUZZ_ENTRY)};

void fuzz_abort(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: does not hold: %s\n", file, line, condition);
    abort();
}

bool is_accepted(enum status status, const struct error *err)
{
    if (status == ST_INTERNAL)
        fuzz_abort(__FILE__, __LINE__, err->text);
    REQUIRE(status == ST_OK || (status != ST_WOULD_BLOCK && *err->text));
    return status == ST_OK;
}

void touch(const void *bytes, size_t size_bytes)
{
    for (size_t i = 0; i < size_bytes; i++)
        (void)((const volatile char *)bytes)[i];
}

void touch_string(const char *string)
{
    touch(string, strlen(string));
}

unsigned take_byte(struct text *input)
{
    if (input->length == 0)
        return 0;
    input->length--;
    return (unsigned char)*input->bytes++;
}

struct text take_part(struct text *input)
{
    struct text part = {input->bytes, strnlen(input->bytes, input->length)};
    *input = (struct text){input->bytes + part.length, input->length - part.length};
    take_byte(input);
    return part;
}

const struct device_set *the_cpu(void)
{
    static struct device_set devices;
    struct error err;
    if (devices.count == 0)
        REQUIRE(device_set_open(&devices, (const char *[]){"cpu"}, 1, 1, &err) == ST_OK);
    return &devices;
}

/* The compiler ran in the program's folder, and named this file from there. */
struct path source_path(const char *relative)
{
    char program[PATH_MAX / 2] = "";
    if (*__FILE__ != '/') {
        REQUIRE(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
        strrchr(program, '/')[1] = '\0';
    }

    struct path path;
    int root_length = (int)(strlen(__FILE__) - strlen("tests/fuzz/target.c"));
    snprintf(path.text, sizeof path.text, "%s%.*s%s", program, root_length, __FILE__, relative);
    return path;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static void remove_scratch(void)
{
    nftw(scratch_folder(), remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_folder(void)
{
    static char pattern[] = "/tmp/tensord-fuzz-XXXXXX";
    static const char *folder;
    if (!folder) {
        folder = mkdtemp(pattern);
        REQUIRE(folder && atexit(remove_scratch) == 0);
    }
    return folder;
}

struct path scratch_path(const char *name)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s", scratch_folder(), name);
    return path;
}

/* A new file each time: ext4 writes one to the disk at once if it has been truncated. */
struct path scratch_write(const char *name, struct text content)
{
    struct path path = scratch_path(name);
    unlink(path.text);
    int descriptor = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    REQUIRE(descriptor >= 0 && file_write(descriptor, content.bytes, content.length) == 0);
    close(descriptor);
    return path;
}
