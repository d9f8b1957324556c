/* port_index.h: finds a model's inputs or outputs by name, in constant time however many it has. */
#pragma once

#include "base/table.h"
#include "models/model.h"

struct port_index {
    const struct port *ports;
    size_t count;
    struct table names; /* empty where the ports are so few that a search is quicker */
};

/* The index lives in the arena. */
MUST_CHECK enum status port_index_init(struct port_index *index, const struct port *ports,
                                       size_t count, struct arena *arena, struct error *err);

/* The place of the first port with that name, or `count` if there is none. */
size_t port_index_find(const struct port_index *index, const char *name);

/* Appends the names to a message, as far as they fit. */
void port_index_list(const struct port_index *index, struct error *err);
