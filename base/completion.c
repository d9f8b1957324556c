#include "base/completion.h"

#include <string.h>

enum value_kind {
    VALUE_NONE,
    VALUE_ANY,
    VALUE_CHOICE,
    VALUE_FILE,
    VALUE_FOLDER,
};

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

static enum value_kind kind_of(const struct flag_outline *flag)
{
    const char *placeholder = flag->form.placeholder;
    if (!placeholder)
        return VALUE_NONE;
    if (strchr(placeholder, '|'))
        return VALUE_CHOICE;
    if (ends_with(placeholder, "FILE") || ends_with(placeholder, "SOURCE"))
        return VALUE_FILE;
    return ends_with(placeholder, "FOLDER") || ends_with(placeholder, "DIR") ? VALUE_FOLDER
                                                                             : VALUE_ANY;
}

static void print_choices(FILE *out, const struct flag_outline *flag)
{
    for (const char *at = flag->form.placeholder; at && *at; at++)
        fputc(*at == '|' ? ' ' : *at, out);
}

/* The first sentence, for the inside of single quotes. `special` characters get a backslash. */
static void print_help(FILE *out, const char *text, const char *special)
{
    for (; *text && !(text[0] == '.' && (text[1] == ' ' || !text[1])); text++) {
        if (*text == '\'')
            fputs("'\\''", out);
        else
            fprintf(out, "%s%c", strchr(special, *text) ? "\\" : "", *text);
    }
}

/* bash */

static void print_bash_command(FILE *out, const struct command_outline *command)
{
    static const char *const actions[] = {
        [VALUE_ANY] = "return",
        [VALUE_FILE] = "kind=-f",
        [VALUE_FOLDER] = "kind=-d",
    };
    const struct flag_outline *end = command->flags + command->flag_count;

    fputs("        flags='", out);
    for (const struct flag_outline *flag = command->flags; flag < end; flag++)
        fprintf(out, " --%s", flag->form.name);
    fputs("'\n        case $flag in\n", out);

    for (const struct flag_outline *flag = command->flags; flag < end; flag++) {
        if (kind_of(flag) == VALUE_NONE)
            continue;
        fprintf(out, "        --%s", flag->form.name);
        if (flag->form.letter)
            fprintf(out, " | -%c", flag->form.letter);

        if (kind_of(flag) == VALUE_CHOICE) {
            fputs(") words='", out);
            print_choices(out, flag);
            fputs("' ;;\n", out);
        } else {
            fprintf(out, ") %s ;;\n", actions[kind_of(flag)]);
        }
    }
    fputs("        esac ;;\n", out);
}

/* bash makes three words of --name=value. */
static void print_bash(FILE *out, const struct command_outline *commands, size_t count)
{
    fprintf(out,
            "_%s() {\n"
            "    local word=$2 flag=$3 flags words= kind=\n"
            "    [[ $flag == = ]] && flag=${COMP_WORDS[COMP_CWORD - 2]}\n"
            "    [[ $word == = ]] && word=\n"
            "    COMPREPLY=()\n"
            "    case ${COMP_WORDS[1]} in\n",
            commands->name);
    for (size_t i = count; i-- > 0;) {
        fprintf(out, "    %s)\n", i > 0 ? commands[i].name : "*");
        print_bash_command(out, &commands[i]);
    }

    fputs("    esac\n"
          "    if [[ -z $words$kind && $word == -* ]]; then\n"
          "        words=$flags\n"
          "    elif ((COMP_CWORD == 1)); then\n"
          "        words='",
          out);
    for (size_t i = 1; i < count; i++)
        fprintf(out, " %s", commands[i].name);
    fprintf(out,
            "'\n"
            "    fi\n"
            "    if [[ $words ]]; then\n"
            "        mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n"
            "    else\n"
            "        compopt -o filenames 2>/dev/null\n"
            "        mapfile -t COMPREPLY < <(compgen \"${kind:--f}\" -- \"$word\")\n"
            "    fi\n"
            "}\n"
            "complete -F _%s %s\n",
            commands->name, commands->name);
}

/* zsh */

static void print_zsh_flags(FILE *out, const struct command_outline *command)
{
    static const char *const actions[] = {
        [VALUE_NONE] = "",
        [VALUE_ANY] = ":value: ",
        [VALUE_CHOICE] = ":value:(",
        [VALUE_FILE] = ":file:_files",
        [VALUE_FOLDER] = ":folder:_files -/",
    };

    fputs("    _arguments \\\n", out);
    for (size_t i = 0; i < command->flag_count; i++) {
        const struct flag_outline *flag = &command->flags[i];
        fprintf(out, "        '*--%s%s[", flag->form.name, flag->form.placeholder ? "=" : "");
        print_help(out, flag->help, "[]:");
        fprintf(out, "]%s", actions[kind_of(flag)]);
        if (kind_of(flag) == VALUE_CHOICE) {
            print_choices(out, flag);
            fputc(')', out);
        }
        fputs("' \\\n", out);
    }
}

static void print_zsh(FILE *out, const struct command_outline *commands, size_t count)
{
    fprintf(out, "#compdef %s\ncase $CURRENT:$words[2] in\n", commands->name);
    for (size_t i = 1; i < count; i++) {
        fprintf(out, "<3->:%s)\n    shift words\n    ((CURRENT--))\n", commands[i].name);
        print_zsh_flags(out, &commands[i]);
        fputs("        '*:file:_files' ;;\n", out);
    }

    fputs("*)\n", out);
    print_zsh_flags(out, commands);
    fputs("        '1:command:((", out);
    for (size_t i = 1; i < count; i++) {
        fprintf(out, " %s\\:\"", commands[i].name);
        print_help(out, commands[i].summary, ":");
        fputc('"', out);
    }
    fputs("))' ;;\nesac\n", out);
}

/* fish */

static void print_fish_condition(FILE *out, const struct command_outline *commands, size_t count,
                                 size_t place)
{
    fprintf(out, "complete -c %s -n '%s__fish_seen_subcommand_from", commands->name,
            place == 0 ? "not " : "");
    for (size_t i = 1; i < count; i++)
        if (place == 0 || place == i)
            fprintf(out, " %s", commands[i].name);
    fputc('\'', out);
}

static void print_fish_flag(FILE *out, const struct flag_outline *flag)
{
    static const char *const actions[] = {
        [VALUE_NONE] = "",
        [VALUE_ANY] = " -x",
        [VALUE_CHOICE] = " -x -a '",
        [VALUE_FILE] = " -r -F",
        [VALUE_FOLDER] = " -x -a '(__fish_complete_directories)'",
    };

    fprintf(out, " -l %s%s", flag->form.name, actions[kind_of(flag)]);
    if (kind_of(flag) == VALUE_CHOICE) {
        print_choices(out, flag);
        fputc('\'', out);
    }
    if (flag->form.letter)
        fprintf(out, " -s %c", flag->form.letter);
    fputs(" -d '", out);
    print_help(out, flag->help, "\\");
    fputs("'\n", out);
}

static void print_fish(FILE *out, const struct command_outline *commands, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        print_fish_condition(out, commands, count, 0);
        fputs(" -f", out);
        if (i > 0) {
            fprintf(out, " -a %s -d '", commands[i].name);
            print_help(out, commands[i].summary, "\\");
            fputc('\'', out);
        }
        fputc('\n', out);

        for (size_t j = 0; j < commands[i].flag_count; j++) {
            print_fish_condition(out, commands, count, i);
            print_fish_flag(out, &commands[i].flags[j]);
        }
    }
}

void completion_print(FILE *out, enum shell shell, const struct command_outline *commands,
                      size_t count)
{
    if (shell == SHELL_BASH)
        print_bash(out, commands, count);
    else if (shell == SHELL_ZSH)
        print_zsh(out, commands, count);
    else
        print_fish(out, commands, count);
}
