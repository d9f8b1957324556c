#include "models/stages/port_index.h"

#include <string.h>

#define FEW_PORTS 16

static uint64_t hash_name(const char *name)
{
    return hash_bytes(0, name, strlen(name));
}

static bool has_name(const void *port, const void *name)
{
    return strcmp(((const struct port *)port)->name, name) == 0;
}

enum status port_index_init(struct port_index *index, const struct port *ports, size_t count,
                            struct arena *arena, struct error *err)
{
    *index = (struct port_index){.ports = ports, .count = count};
    for (size_t i = 0; i < count && count > FEW_PORTS; i++) {
        uint64_t hash = hash_name(ports[i].name);
        if (!table_find(&index->names, hash, has_name, ports[i].name) &&
            !table_add(&index->names, arena, hash, (void *)&ports[i]))
            return arena_fail(arena, err);
    }
    return ST_OK;
}

size_t port_index_find(const struct port_index *index, const char *name)
{
    if (index->count > FEW_PORTS) {
        const struct port *port = table_find(&index->names, hash_name(name), has_name, name);
        return port ? (size_t)(port - index->ports) : index->count;
    }

    size_t place = 0;
    while (place < index->count && !has_name(&index->ports[place], name))
        place++;
    return place;
}

void port_index_list(const struct port_index *index, struct error *err)
{
    for (size_t i = 0; i < index->count; i++)
        error_append(err, "%s '%s'", i > 0 ? "," : "", index->ports[i].name);
}
