#include "clients/tensorctl/journal.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"

static uint64_t checksum_of(const struct journal_entry *entry, const struct bytes *rows,
                            uint64_t earlier)
{
    uint64_t seed = XXH3_64bits_withSeed(entry, offsetof(struct journal_entry, checksum), earlier);
    return XXH3_64bits_withSeed(rows->data, rows->length, seed);
}

static enum status describe(struct file *file, int descriptor, const char *path, struct error *err)
{
    struct stat facts;
    if (fstat(descriptor, &facts) != 0)
        return fail(err, ST_INTERNAL, "cannot read %s: %s", path, strerror(errno));
    *file = (struct file){descriptor, (uint64_t)facts.st_size, path, NULL};
    return ST_OK;
}

static enum status read_sound_entries(struct journal *journal, struct journal_entry *newest,
                                      struct bytes *rows, struct error *err)
{
    const struct output *output = journal->output;
    struct file entries, partial;
    TRY(describe(&entries, output->journal, output->journal_path, err));
    TRY(describe(&partial, output->descriptor, output->partial_path, err));

    for (uint64_t index = 0; index < entries.size_bytes / sizeof *newest; index++) {
        struct journal_entry entry;
        TRY(file_read(&entries, index * sizeof entry, &entry, sizeof entry, err));
        if (entry.begin_bytes >= entry.end_bytes || entry.end_bytes > partial.size_bytes)
            break;

        rows->length = 0;
        TRY(bytes_reserve(rows, entry.end_bytes - entry.begin_bytes, err));
        rows->length = entry.end_bytes - entry.begin_bytes;
        TRY(file_read(&partial, entry.begin_bytes, rows->data, rows->length, err));
        if (checksum_of(&entry, rows, newest->checksum) != entry.checksum)
            break;

        journal->count = index;
        journal->last = *newest;
        *newest = entry;
    }
    return ST_OK;
}

enum status journal_recover(struct journal *journal, struct journal_entry *newest,
                            struct error *err)
{
    *newest = (struct journal_entry){0};
    struct bytes rows = {0};
    enum status status = read_sound_entries(journal, newest, &rows, err);
    bytes_fini(&rows);
    return status;
}

static enum status resize(int descriptor, const char *name, uint64_t size_bytes, struct error *err)
{
    if (ftruncate(descriptor, (off_t)size_bytes) != 0 || lseek(descriptor, 0, SEEK_END) < 0)
        return output_fail(name, err);
    return ST_OK;
}

enum status journal_rewind(struct journal *journal, size_t header_bytes, struct error *err)
{
    const struct output *output = journal->output;
    if (output->is_direct)
        return ST_OK;

    TRY(resize(output->journal, output->journal_path, journal->count * sizeof journal->last, err));
    if (journal->count == 0) {
        TRY(resize(output->descriptor, output->name, 0, err));
        journal->last.end_bytes = header_bytes;
    }
    return resize(output->descriptor, output->name, journal->last.end_bytes, err);
}

enum status journal_append(struct journal *journal, struct journal_entry entry,
                           const struct bytes *rows, struct error *err)
{
    const struct output *output = journal->output;
    entry.begin_bytes = journal->last.end_bytes;
    entry.end_bytes = entry.begin_bytes + rows->length;
    entry.checksum = checksum_of(&entry, rows, journal->last.checksum);

    TRY(output_write(output->descriptor, output->name, rows->data, rows->length, err));
    if (!output->is_direct && entry.model != 0)
        TRY(output_write(output->journal, output->journal_path, &entry, sizeof entry, err));
    journal->last = entry;
    journal->count++;
    return ST_OK;
}
