/* loading.h: loads one entry from where it comes. Private to this folder. All of it blocks. */
#pragma once

#include "server/catalog/changes.h"
#include "server/catalog/entry.h"

struct load_wishes {
    bool keeps_unchanged; /* versions whose files are as they were */
    struct text config;   /* as in a change_order */
    const struct given_file *files;
    size_t file_count;
    struct served_model *loaded; /* a version that is ready; the entry takes it in any case */
    bool is_requested; /* so an ensemble also loads members that were unloaded or broken */
    size_t depth;      /* how many ensembles wait for this load */

    /* Optional: other settings. If all versions load with them, they change places with the
     * entry's, and otherwise nothing changes. */
    struct recipe *recipe;
};

MUST_CHECK enum status entry_load(struct catalog *catalog, struct entry *entry,
                                  const struct load_wishes *wishes, struct error *err);

/* Loads it, unless it loads on demand, has no versions and is in no ensemble that serves: it
 * then goes on standby. That still downloads its source, or checks that it is there. */
MUST_CHECK enum status entry_offer(struct catalog *catalog, struct entry *entry,
                                   const struct load_wishes *wishes, struct error *err);

/* Whether the folder of a repository's model differs from when it was last loaded. */
bool entry_has_changed(const struct entry *entry);
