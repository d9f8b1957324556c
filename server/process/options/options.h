/* options.h: the daemon's settings, from flags, TENSORD_* variables and a file.
 *
 * A flag outranks its variable, which outranks the file, and that the default. For an option that
 * repeats, the highest of these that is present gives the whole list. */
#pragma once

#include <stdio.h>

#include "base/arena.h"
#include "base/completion.h"
#include "base/log.h"
#include "base/text.h"
#include "kernels/device.h"
#include "server/net/net.h"
#include "server/process/options/model_settings.h"

#define MAX_OPTIONS 96

/* Triton's --model-control-mode. */
enum control_mode {
    CONTROL_NONE,
    CONTROL_EXPLICIT,
    CONTROL_POLL,
};

/* One of Triton's --X-port flags, and its --allow-X. */
struct port_alias {
    const char *port;
    bool is_allowed;
};

struct options {
    bool wants_help, wants_manual, wants_version, wants_check, wants_completion;
    enum shell shell;
    const char *config_file;
    char *const *arguments;            /* the caller's */
    uint64_t file_hashes[MAX_OPTIONS]; /* of the values that the file gave each option */

    /* Once parsed, these two hold the defaults and the aliases' addresses too. */
    struct string_list listeners, admin_listeners;
    bool has_usual_listeners;             /* none was named */
    struct string_list implied_listeners; /* Triton's other ports, once one is named */
    struct port_alias http, grpc, metrics;
    const char *api_key_file, *admin_key_file;
    struct string_list allowed_origins, allowed_hosts;
    struct credential_files tls;

    struct model_list models;
    struct string_list repositories, chosen_models, default_models, op_plugins;
    struct string_list stores; /* once parsed, the repositories start with them */
    enum control_mode control_mode;
    size_t poll_ms;
    bool is_config_strict; /* unused */
    size_t memory_budget_bytes;
    bool allows_pull;
    const char *pull_socket;

    struct string_list devices;
    struct gpu_options gpu;
    size_t threads, event_loops;
    enum log_level log_level;
    enum log_format log_format;
    bool has_access_log;
    bool allows_token_ids;

    struct net_limits net;
    size_t max_json_depth, max_protobuf_fields;
    size_t max_inflight_bytes, max_workspace_bytes;
    size_t workspace_share_bytes; /* for all the CPU's streams; 0 if the limit was given */
    size_t scarce_memory_bytes;   /* all that there is, if that has lowered a default; else 0 */
    size_t max_sequences, max_sequence_bytes;
    size_t yield_after_ms, stall_timeout_ms, shutdown_grace_ms, shutdown_timeout_ms;

    struct arena arena;
};

/* Both arrays end with NULL, and `arguments` leaves out the program's name. Call options_fini()
 * even if this fails. */
MUST_CHECK enum status options_parse(struct options *options, char *const *arguments,
                                     char *const *environment, struct error *err);
void options_fini(struct options *options);

/* Warns of each option that the file has changed, and that only a restart can apply. */
void options_warn_unapplied(const struct options *running, const struct options *read);

void options_print_help(FILE *out);
void options_print_manual(FILE *out);

/* `check` is that subcommand's outline. */
void options_print_completion(FILE *out, enum shell shell, struct command_outline check);
