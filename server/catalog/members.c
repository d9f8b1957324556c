/* members.c: finds an ensemble's members among the models that serve. */
#include "server/catalog/members.h"

#include <inttypes.h>
#include <stdio.h>

#include "server/catalog/entry.h"

static enum status update(const struct catalog *catalog, const struct served_model *served,
                          size_t depth, struct error *err);

static enum status fail_too_many(const struct served_model *served, struct error *err)
{
    return config_refuse(&served->config, served->config.message.ensemble_scheduling, err,
                         "with those of the ensembles that it calls, it has over %d steps",
                         MAX_ENSEMBLE_STEPS);
}

static enum status add_member(const struct catalog *catalog, const struct served_model *served,
                              const struct ensemble_step *step, size_t depth, struct error *err)
{
    char version[sizeof served->version_text];
    struct served_model *member;
    snprintf(version, sizeof version, "%" PRId64, step->version);
    TRY(catalog_find(catalog, step->model_name, step->version < 0 ? NULL : version, &member, err));
    if (member->roster)
        TRY(update(catalog, member, depth + 1, err));

    struct roster *roster = served->roster;
    size_t nested_count = member->roster ? member->roster->count : 0;
    if (roster->count + nested_count >= MAX_ENSEMBLE_STEPS)
        return fail_too_many(served, err);

    roster->members[roster->count++] = (struct member){member, nested_count};
    for (size_t i = 0; i < nested_count; i++)
        roster->members[roster->count++] = member->roster->members[i];
    return ST_OK;
}

static enum status check_calls(const struct served_model *served, struct error *err)
{
    const struct roster *roster = served->roster;
    const void *part = served->config.message.ensemble_scheduling;
    for (size_t i = 0; i < roster->count; i++) {
        const struct served_model *member = roster->members[i].served;
        if (strcmp(member->name, served->name) == 0)
            return config_refuse(&served->config, part, err,
                                 "the ensembles form a cycle: '%s' calls itself", served->name);

        for (size_t j = 0; j < i && member->model->stateful; j++)
            if (roster->members[j].served == member)
                return config_refuse(&served->config, part, err,
                                     "two steps call '%s', which has one state for each sequence",
                                     member->name);
    }
    return ST_OK;
}

static enum status match_steps(const struct served_model *served, struct error *err)
{
    const struct ensemble *ensemble = served->model->ensemble;
    const struct member *member = served->roster->members;
    struct model *roles[MAX_ENSEMBLE_STEPS];
    for (size_t i = 0; i < ensemble->step_count; i++, member += 1 + member->nested_count) {
        int32_t most = member->served->config.max_batch_size;
        if (most > 0 && most < served->config.max_batch_size)
            return config_refuse(&served->config, ensemble->steps[i].part, err,
                                 "the ensemble's max_batch_size is %d, but that of '%s' is %d",
                                 served->config.max_batch_size, member->served->name, most);
        roles[i] = ensemble_step_role(&ensemble->steps[i], member->served->model);
    }
    return ensemble_match(ensemble, roles, err);
}

static enum status update(const struct catalog *catalog, const struct served_model *served,
                          size_t depth, struct error *err)
{
    struct roster *roster = served->roster;
    if (roster->generation == catalog->generation)
        return ST_OK;
    if (depth == MAX_ENSEMBLE_STEPS)
        return fail_too_many(served, err);

    const struct ensemble *ensemble = served->model->ensemble;
    roster->count = 0;
    for (size_t i = 0; i < ensemble->step_count; i++)
        TRY(add_member(catalog, served, &ensemble->steps[i], depth, err));
    TRY(check_calls(served, err));
    TRY(match_steps(served, err));

    roster->generation = catalog->generation;
    return ST_OK;
}

enum status roster_update(const struct catalog *catalog, const struct served_model *ensemble,
                          struct error *err)
{
    return update(catalog, ensemble, 0, err);
}

enum status members_check(const struct catalog *catalog, const struct served_model *served,
                          struct error *err)
{
    enum status status = served->roster ? roster_update(catalog, served, err) : ST_OK;
    if (status != ST_OK)
        error_prefix(err, "ensemble '%s' cannot run", served->name);
    return status == ST_INVALID ? ST_NOT_FOUND : status;
}

static enum status retain_all(const struct roster *roster, struct arena *arena,
                              struct member_list *out, struct error *err)
{
    if (!(out->items = ARENA_NEW(arena, struct member, roster->count)))
        return arena_fail(arena, err);

    for (out->count = 0; out->count < roster->count; out->count++) {
        out->items[out->count] = roster->members[out->count];
        served_retain(out->items[out->count].served);
    }
    return ST_OK;
}

enum status members_acquire(struct catalog *catalog, const struct served_model *ensemble,
                            struct arena *arena, struct member_list *out, struct error *err)
{
    pthread_mutex_lock(&catalog->lock);
    enum status status = members_check(catalog, ensemble, err);
    if (status == ST_OK)
        status = retain_all(ensemble->roster, arena, out, err);
    pthread_mutex_unlock(&catalog->lock);
    return status;
}

void members_release(struct member_list members)
{
    for (size_t i = 0; i < members.count; i++)
        served_release(members.items[i].served);
}
